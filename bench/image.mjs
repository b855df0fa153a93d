// The time from a 1024×768 image to the first token, for Qwen3.5-0.8B's shape with random weights.
//
//     npm run bench:image -- [--backend cpu] [--threads 4] [--tower q8_0] [--python PYTHON] [--share 0.17]
import { execFileSync } from "node:child_process";
import { randomFillSync } from "node:crypto";
import { mkdirSync } from "node:fs";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { loadModel } from "@plumbline/llm";
import { SHAPES, writeShape } from "./synthetic.mjs";

const option = (value) => ({ type: "string", default: value });
const { values: options } = parseArgs({
  options: {
    backend: option("auto"),
    threads: option(String(Math.min(8, availableParallelism()))),
    runs: option("3"),
    // The formats of the language model and of its projector.
    model: option("q8_0"),
    tower: option("f16"),
    // The share of each one's layers to keep, for a quick look.
    share: option("1"),
    // With PyTorch and transformers, to time those too.
    python: { type: "string" },
    folder: option(join(tmpdir(), "plumbline-bench")),
  },
});
const [threads, runs, share] = [options.threads, options.runs, options.share].map(Number);
const [WIDTH, HEIGHT] = [1024, 768];

function towerShape(layers, outputs, hidden = 768, ffn = 3072, patch = 16) {
  const biased = (name, dimensions) => [
    [name, dimensions],
    [`${name}.bias`, [dimensions.at(-1)]],
  ];
  const block = {
    ln1: [hidden],
    attn_qkv: [hidden, 3 * hidden],
    attn_out: [hidden, hidden],
    ln2: [hidden],
    ffn_up: [hidden, ffn],
    ffn_down: [ffn, hidden],
  };
  const inLayer = (_, index) => Object.entries(block).flatMap(([name, size]) => biased(`v.blk.${index}.${name}`, size));
  return {
    metadata: Object.entries({
      "general.architecture": "clip",
      "clip.projector_type": "qwen3vl_merger",
      "clip.use_gelu": true,
      "clip.vision.block_count": layers,
      "clip.vision.embedding_length": hidden,
      "clip.vision.patch_size": patch,
      "clip.vision.attention.head_count": 12,
      "clip.vision.attention.layer_norm_epsilon": { float: 1e-6 },
    }),
    tensors: [
      ...biased("v.patch_embd", [patch, patch, 3, hidden]),
      ["v.position_embd", [hidden, 48 * 48]],
      ...Array.from({ length: layers }, inLayer).flat(),
      ...biased("v.post_ln", [hidden]),
      ...biased("mm.0", [4 * hidden, 4 * hidden]),
      ...biased("mm.2", [4 * hidden, outputs]),
    ],
  };
}

const whole = SHAPES["qwen3.5-0.8b"];
const [layers, towerLayers] = [whole.layers, 12].map((count) => Math.round(count * share));
const markers = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"];
const pathOf = (name) => join(options.folder, `${name}.gguf`);
mkdirSync(options.folder, { recursive: true });
const source = writeShape(pathOf(`seeing-${layers}-${options.model}`), { ...whole, layers, markers }, options.model);
const mmproj = writeShape(
  pathOf(`mmproj-${towerLayers}-${options.tower}`),
  towerShape(towerLayers, whole.hidden),
  options.tower,
);

const model = await loadModel(source, { backend: options.backend, threads, mmproj, fallback: false, onNotice() {} });
const chatTemplate = `{% for part in messages[0].content %}{{ part.text if part.type == 'text' else '${markers.join("")}' }}{% endfor %}`;

async function firstToken(data, more) {
  const content = [
    { type: "image", image: { width: WIDTH, height: HEIGHT, data } },
    { type: "text", text: "12345678" },
  ];
  const [started, before] = [performance.now(), process.cpuUsage()];
  let ms;
  for await (const _ of model.chat([{ role: "user", content }], {
    chatTemplate,
    maxTokens: 1,
    ignoreEos: true,
    ...more,
  })) {
    ms ??= performance.now() - started;
  }
  const { user, system } = process.cpuUsage(before);
  return { ms, cpuMs: (user + system) / 1000 };
}

// Each run has another image, so that nothing is cached. The first also loads the tower.
const images = Array.from({ length: 1 + runs }, () => randomFillSync(new Uint8Array(3 * WIDTH * HEIGHT)));
const times = [];
for (const image of images) times.push(await firstToken(image));
const [first, ...warm] = times;
const median = warm.sort((a, b) => a.ms - b.ms)[warm.length >> 1];
// The tower's rows are remembered, so this is the language model's part.
const language = await firstToken(images.at(-1), { reusePrefix: false });
const rounded = (_, value) => (typeof value === "number" ? Math.round(value) : value);
const figures = { ...median, firstMs: first.ms, languageMs: language.ms, languageCpuMs: language.cpuMs };
console.log(JSON.stringify({ runtime: `plumbline ${model.backend}`, ...figures }, rounded));
await model.dispose();

if (options.python) {
  const peer = fileURLToPath(new URL("image-peer.py", import.meta.url));
  execFileSync(options.python, [peer, ...[threads, runs, layers, towerLayers].map(String)], { stdio: "inherit" });
}
