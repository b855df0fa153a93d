import { mkdtempSync, readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Plan } from "@plumbline/executor";
import { type Capabilities, cpuBackend, stagesFor } from "@plumbline/executor/backends";
import { GREEDY } from "@plumbline/executor/internal";
import { add, type Graph, hasTrait, type Node, rmsNorm, siluMul } from "@plumbline/ir";
import { openGraph } from "@plumbline/llm";
import { atOnce } from "@plumbline/vocab/internal";
import fc from "fast-check";
import { afterAll, describe, expect, test } from "vitest";
import { modelOf } from "../packages/conform/src/cases/define.js";
import { planFor } from "../packages/conform/src/run/rig.js";
import { interpretedSubject } from "../packages/conform/src/subjects/subject.js";
import { DEVICES } from "../packages/conform/test/support/run.js";
import { gpuKernels } from "../packages/executor/src/gpu/kernels/index.js";
import { launchesOf } from "../packages/executor/src/gpu/launches.js";
import { StepData, stepShape } from "../packages/executor/src/gpu/step-data.js";
import { wantedRowsOf, workgroupsFor } from "../packages/executor/src/gpu/wanted-rows.js";
import { golden } from "./support/goldens.js";

const BACKENDS = { gpu: interpretedSubject(DEVICES.matrix).backend(), cpu: cpuBackend({ threads: 2 }) };
const SETTINGS = { numerics: "fast", limit: 64, fused: true } as const;

/** One golden of each family. The others have a suffix that says how they differ. */
const FAMILIES = readdirSync(golden("models")).filter((name) => !/[.-]|_vision|_mtp/.test(name));

async function graphOf(source: string, quant: "q8_0" | "none" = "q8_0"): Promise<Graph> {
  const model = await openGraph(source, { quant, onNotice() {} });
  await model.close();
  return model.graph;
}

/** A line for each group, layer by layer. A layer that is like an earlier one is left out. */
function describeStep(plan: Plan, tokens: number): string {
  const layers = new Map<string, string>();
  for (const { kernel, nodes } of stagesFor(plan, { tokens, outputs: 1 }).flatMap((stage) => stage.groups)) {
    const { name, rows } = nodes[nodes.length - 1];
    const layer = /^blk\.\d+/.exec(name)?.[0] ?? (rows === "tokens" ? "before the layers" : "after the layers");
    layers.set(layer, `${layers.get(layer) ?? ""}    ${kernel}: ${nodes.map(({ op }) => op).join(", ")}\n`);
  }
  const distinct = [...layers].filter(([, text], index) => [...layers.values()].indexOf(text) === index);
  return distinct.map(([layer, text]) => `  ${layer}\n${text}`).join("");
}

/** Any order in which the nodes could have been made: of those that are ready, the one with the least key is next. */
function reordered({ nodes, outputs }: Graph, keys: readonly number[]): Graph {
  const waiting = [...nodes.keys()].sort((a, b) => keys[a] - keys[b]).map((index) => nodes[index]);
  const made = new Map<string, Node>();
  while (waiting.length > 0) {
    const ready = waiting.findIndex(({ inputs }) => inputs.every((name) => made.has(name)));
    const [node] = waiting.splice(ready, 1);
    made.set(node.name, node);
  }
  return { nodes: [...made.values()], outputs };
}

describe.each(FAMILIES)("%s", (family) => {
  test("has the dispatches of its snapshot", async () => {
    const graph = await graphOf(golden(`models/${family}`));
    const [gpu, cpu] = Object.values(BACKENDS).map((backend) => planFor(backend, graph, SETTINGS));
    const text = `GPU, decode\n${describeStep(gpu, 1)}GPU, prefill\n${describeStep(gpu, 64)}CPU\n${describeStep(cpu, 1)}`;
    await expect(text).toMatchFileSnapshot(`dispatches/${family}.txt`);
  });

  test("has the same plan in any order of its independent statements", async () => {
    const graph = await graphOf(golden(`models/${family}`));
    const plansOf = (each: Graph): string =>
      JSON.stringify(Object.values(BACKENDS).map((backend) => planFor(backend, each, SETTINGS)));
    const expected = plansOf(graph);
    const { length } = graph.nodes;
    const orders = fc.noShrink(fc.noBias(fc.array(fc.nat(), { minLength: length, maxLength: length })));
    const property = fc.property(orders, (keys) => plansOf(reordered(graph, keys)) === expected);
    fc.assert(property, { numRuns: 2 });
  });
});

// Fusing it changes the order of a matmul's sums, which must not depend on a row's neighbours.
test.each(FAMILIES.filter((name) => /moe|oss/.test(name)))(
  "%s fuses the same blends for one row as for a few",
  async (family) => {
    const plan = planFor(BACKENDS.gpu, await graphOf(golden(`models/${family}`)), SETTINGS);
    const blendsOf = (tokens: number): string[] =>
      stagesFor(plan, { tokens, outputs: tokens })
        .flatMap(({ groups }) => groups)
        .flatMap(({ kernel, nodes }) => nodes.flatMap(({ op, name }) => (op === "blend" ? `${kernel} ${name}` : [])));
    expect(blendsOf(1)).not.toEqual([]);
    expect(blendsOf(2)).toEqual(blendsOf(1));
  },
);

test("after a prompt's last keys and values, the GPU leaves out the rows before the output row's tile", async () => {
  const plan = planFor(BACKENDS.gpu, await graphOf(golden("models/llama")), { ...SETTINGS, limit: 512 });
  const [stage] = stagesFor(plan, { tokens: 512, outputs: 0 });
  const launches = atOnce(launchesOf(plan, gpuKernels(DEVICES.matrix), DEVICES.matrix, new StepData(plan))).get(stage);
  const wanted = wantedRowsOf(plan, stage, launches);
  const gridsOf = (outputs: number, rows = 512) => {
    const span = { sequence: 0, tokens: new Array(rows).fill(0), position: 0, pages: [], outputs, sampling: GREEDY };
    return launches.map(({ group, launch }) => workgroupsFor(launch, wanted.get(group), stepShape([span])));
  };
  const cached = launches.findLastIndex(({ group }) => group.nodes.some(({ op }) => op === "kv_write")) + 1;
  const whole = gridsOf(512);
  expect(gridsOf(0)).toEqual(whole.map((grid, index) => (index < cached ? grid : undefined)));
  expect(gridsOf(1).slice(0, cached + 1)).toEqual(whole.slice(0, cached + 1));
  expect(gridsOf(1).slice(cached + 1)).toEqual(gridsOf(128, 128).slice(cached + 1));
});

test.each(Object.entries(BACKENDS))(
  "on the %s, every node of a random graph runs once, after its inputs",
  (_, backend) => {
    const statements = fc.array(fc.tuple(fc.nat(4), fc.nat(3), fc.nat(3)), { minLength: 4, maxLength: 16 });
    const property = fc.property(statements, (list) => {
      const { graph } = modelOf("random", (scene) => {
        const values = [scene.input(32)];
        for (const [kind, ...backs] of list) {
          const [a, b] = backs.map((back) => values.at(-1 - back) ?? values[0]);
          if (kind < 2) values.push(scene.linear(a, "q8_0", 32));
          else values.push(kind === 2 ? rmsNorm(a, scene.norm(32)) : (kind === 3 ? add : siluMul)(a, b));
        }
        return values[values.length - 1];
      });
      for (const { groups } of planFor(backend, graph, SETTINGS).stages) {
        const stored = new Set<string>();
        for (const { nodes, outputs } of groups) {
          const known = new Set(stored);
          for (const { name, inputs } of nodes) {
            expect(inputs.filter((input) => !known.has(input))).toEqual([]);
            known.add(name);
          }
          for (const name of outputs) stored.add(name);
        }
        const names = groups
          .flatMap(({ nodes }) => nodes.map(({ name }) => name))
          .filter((name) => !name.includes("@"));
        expect(names.sort()).toEqual(graph.nodes.map(({ name }) => name).sort());
      }
    });
    fc.assert(property, { numRuns: 40 });
  },
);

describe("Gemma 3 decodes in at most 6 dispatches a layer", () => {
  const SIZES = {
    "270m": { hidden: 640, ffn: 2048, heads: 4, kvHeads: 1, headDim: 256 },
    "1b": { hidden: 1152, ffn: 6912, heads: 4, kvHeads: 1, headDim: 256 },
    "4b": { hidden: 2560, ffn: 10_240, heads: 8, kvHeads: 4, headDim: 256 },
    "12b": { hidden: 3840, ffn: 15_360, heads: 16, kvHeads: 8, headDim: 256 },
    "27b": { hidden: 5376, ffn: 21_504, heads: 32, kvHeads: 16, headDim: 128 },
  };
  const LAYERS = 2;
  const root = mkdtempSync(join(tmpdir(), "plumbline-gemma-"));
  afterAll(() => rmSync(root, { recursive: true }));

  /** Two layers of a published size. Planning reads only the header, so the weights are a hole in the file. */
  function checkpointOf({ hidden, ffn, heads, kvHeads, headDim }: (typeof SIZES)["1b"]): string {
    const folder = mkdtempSync(join(root, "model-"));
    const config = JSON.parse(readFileSync(golden("models/gemma3/config.json"), "utf8"));
    const sizes = { hidden_size: hidden, intermediate_size: ffn, head_dim: headDim, num_hidden_layers: LAYERS };
    const attention = { num_attention_heads: heads, num_key_value_heads: kvHeads, sliding_window: 1024 };
    const rest = { layer_types: ["sliding_attention", "full_attention"], max_position_embeddings: 32_768 };
    writeFileSync(join(folder, "config.json"), JSON.stringify({ ...config, ...sizes, ...attention, ...rest }));
    const norms = ["input", "post_attention", "pre_feedforward", "post_feedforward"];
    const layer = Object.entries({
      ...Object.fromEntries(norms.map((norm) => [`${norm}_layernorm`, [hidden]])),
      "self_attn.q_proj": [heads * headDim, hidden],
      "self_attn.k_proj": [kvHeads * headDim, hidden],
      "self_attn.v_proj": [kvHeads * headDim, hidden],
      "self_attn.o_proj": [hidden, heads * headDim],
      "self_attn.q_norm": [headDim],
      "self_attn.k_norm": [headDim],
      "mlp.gate_proj": [ffn, hidden],
      "mlp.up_proj": [ffn, hidden],
      "mlp.down_proj": [hidden, ffn],
    });
    const shapes: [string, number[]][] = [
      ["embed_tokens", [config.vocab_size, hidden]],
      ["norm", [hidden]],
      ...[0, 1].flatMap((index) =>
        layer.map(([name, shape]): [string, number[]] => [`layers.${index}.${name}`, shape]),
      ),
    ];
    let end = 0;
    const entries = shapes.map(([name, shape]) => {
      const start = end;
      end += shape.reduce((bytes, size) => bytes * size, 2);
      return [`model.${name}.weight`, { dtype: "BF16", shape, data_offsets: [start, end] }];
    });
    const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)));
    const file = join(folder, "model.safetensors");
    writeFileSync(file, Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(header.length)).buffer), header]));
    truncateSync(file, 8 + header.length + end);
    return folder;
  }

  /** Only a weight's format decides a plan, so none need be converted. */
  function inQ4(graph: Graph): Graph {
    const convert = (node: Node): Node =>
      hasTrait(node, "matmul") ? { ...node, weight: { ...node.weight, format: "q4_0" } } : node;
    return { ...graph, nodes: graph.nodes.map(convert) };
  }

  function planOn(device: Capabilities, graph: Graph): Plan {
    return planFor(interpretedSubject(device).backend(), graph, { ...SETTINGS, limit: 1 });
  }

  /** The embedding and the last layer's closing sum are the two groups that a further layer does not add. */
  function groupsPerLayer(device: Capabilities, graph: Graph, layers = LAYERS): number {
    return (planOn(device, graph).stages[0].groups.length - 2) / layers;
  }

  test.each(Object.entries(SIZES))(
    "%s takes 5 groups, within WebGPU's default limits if it is quantized",
    async (_, size) => {
      const stored = await graphOf(checkpointOf(size), "none");
      const quantized = inQ4(stored);
      expect(groupsPerLayer(DEVICES.portable, quantized)).toBe(5);
      expect(groupsPerLayer(DEVICES.matrix, quantized)).toBe(5);
      // A row of f32 activations needs the 32 KiB that desktop GPUs have.
      expect(groupsPerLayer({ ...DEVICES.large, workgroupBytes: 32_768 }, stored)).toBe(5);
    },
  );

  test("which are 5 dispatches, or 6 where attention is split over a long context", async () => {
    const plan = planOn(DEVICES.portable, inQ4(await graphOf(checkpointOf(SIZES["4b"]), "none")));
    const [launches] = atOnce(
      launchesOf(plan, gpuKernels(DEVICES.portable), DEVICES.portable, new StepData(plan)),
    ).values();
    const dispatches = (position: number): number => {
      const step = stepShape([{ sequence: 0, tokens: [0], position, pages: [], outputs: 1, sampling: GREEDY }]);
      return (launches.filter(({ launch }) => launch.workgroups(step)).length - 2) / LAYERS;
    };
    expect([dispatches(10), dispatches(4096)]).toEqual([5, 6]);
    expect(Math.max(...launches.map(({ launch }) => launch.resources.length))).toBeLessThanOrEqual(8);
  });

  test("as does the golden, whose heads are too short to be quantized as attention stores them", async () => {
    const layers = JSON.parse(readFileSync(golden("models/gemma3/config.json"), "utf8")).num_hidden_layers;
    expect(groupsPerLayer(DEVICES.portable, await graphOf(golden("models/gemma3"), "none"), layers)).toBe(5);
    expect(groupsPerLayer(DEVICES.portable, await graphOf(golden("models/gemma3")), layers)).toBe(6);
  });
});
