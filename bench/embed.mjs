// Embeds sentences with one runtime, in a process of its own, and prints its rates and its first vector as JSON.
import { createRequire } from "node:module";
import { join } from "node:path";

const { runtime, eightBit, threads, modules, folder } = JSON.parse(process.argv[2]);

const SENTENCES = 256;
const BATCH = 32;
const WORDS = `the river rose after three days of rain and the town moved its market to higher ground while engineers
  measured every bridge for damage before any train could carry timber or passengers across the valley again`.split(
  /\s+/,
);

/** From 12 to 20 words, so that a runtime that pads a batch wastes a fifth of it. */
const sentences = Array.from({ length: SENTENCES }, (_, index) =>
  Array.from({ length: 12 + (index % 9) }, (_, word) => WORDS[(7 * index + word) % WORDS.length]).join(" "),
);

async function plumbline() {
  const { loadModel } = await import("@plumbline/llm");
  const options = { backend: "cpu", threads, quant: eightBit ? "q8_0" : "none", onNotice() {} };
  const model = await loadModel("sentence-transformers/all-MiniLM-L6-v2", options);
  return (batch) => model.embed(batch);
}

async function transformers(device, sessionOptions) {
  const { env, pipeline } = createRequire(`${modules}/`)("@huggingface/transformers");
  env.cacheDir = join(folder, "onnx");
  const options = { device, dtype: eightBit ? "q8" : "fp32", session_options: sessionOptions };
  const extract = await pipeline("feature-extraction", "Xenova/all-MiniLM-L6-v2", options);
  return async (batch) => (await extract(batch, { pooling: "mean", normalize: true })).tolist();
}

const RUNTIMES = {
  plumbline,
  native: () => transformers("cpu", { intraOpNumThreads: threads }),
  wasm() {
    // In Node, transformers.js takes the native runtime unless it finds another under this symbol.
    const onnx = createRequire(`${modules}/`)("onnxruntime-web");
    onnx.env.wasm.numThreads = threads;
    onnx.env.wasm.wasmPaths = `${join(modules, "onnxruntime-web/dist")}/`;
    globalThis[Symbol.for("onnxruntime")] = onnx;
    return transformers("auto", { executionProviders: ["wasm"] });
  },
};

const embed = await RUNTIMES[runtime]();
async function embedAll(count) {
  const vectors = [];
  for (let first = 0; first < count; first += BATCH)
    vectors.push(...(await embed(sentences.slice(first, first + BATCH))));
  return vectors;
}

// The engine optimises WebAssembly as it runs.
await embedAll(SENTENCES / 2);
const [started, before] = [performance.now(), process.cpuUsage()];
const [vector] = await embedAll(SENTENCES);
const { user, system } = process.cpuUsage(before);
const rate = (1000 * SENTENCES) / (performance.now() - started);
console.log(JSON.stringify({ rate, cpuMs: (user + system) / 1000 / SENTENCES, vector: [...vector] }));
