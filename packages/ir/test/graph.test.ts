import {
  add,
  embed,
  finalNorm,
  GraphBuilder,
  gelu,
  isOp,
  kvWrite,
  layerNorm,
  linear,
  lmHead,
  outputRows,
  pagedAttention,
  qkNorm,
  rmsNorm,
  rope,
  sample,
  siluMul,
  type Value,
  type Weight,
  weightsOf,
} from "@plumbline/ir";
import { describe, expect, test } from "vitest";
import { codeOf } from "./examples.js";

const weight = (name: string, rows: number, columns: number): Weight => ({ name, format: "f32", rows, columns });
const norm = (columns: number) => ({ weight: weight("norm", 1, columns), epsilon: 1e-5 });
const turn = (headDim: number, frequencies: number[]) => ({
  headDim,
  frequencies,
  pairing: "half" as const,
  magnitude: 1,
});
const project = (x: Value, rows: number, role: "q" | "k" | "v" = "q"): Value =>
  linear(x, { weight: weight(role, rows, x.width) }, role);
const table = weight("table", 100, 32);

describe("a model's graph", () => {
  const builder = new GraphBuilder();
  const x = embed(builder, { ...table, read() {} } as Weight);
  const hidden = builder.scope("blk", () =>
    builder.scope("0", () => {
      const q = rope(project(x, 32), turn(8, [1, 0.1]));
      const cache = kvWrite(project(x, 16, "k"), project(x, 16, "v"), 8);
      return add(add(x, pagedAttention(q, cache)), x).named("out");
    }),
  );
  const logits = lmHead(finalNorm(outputRows(hidden), norm(32)), { weight: table }).named("logits");
  const graph = builder.finish(logits, sample(logits));

  test("lists named, shaped nodes in order", () => {
    expect(graph.nodes.map(({ name, inputs, rows, width }) => `${name}(${inputs}) ${rows}×${width}`)).toEqual([
      "embed() tokens×32",
      "blk.0.q(embed) tokens×32",
      "blk.0.rope(blk.0.q) tokens×32",
      "blk.0.k(embed) tokens×16",
      "blk.0.v(embed) tokens×16",
      "blk.0.kv_write(blk.0.k,blk.0.v) tokens×0",
      "blk.0.paged_attention(blk.0.rope,blk.0.kv_write) tokens×32",
      "blk.0.residual_add(embed,blk.0.paged_attention) tokens×32",
      "blk.0.out(blk.0.residual_add,embed) tokens×32",
      "copy(blk.0.out) outputs×32",
      "final_norm(copy) outputs×32",
      "logits(final_norm) outputs×100",
      "sample(logits) outputs×1",
    ]);
    expect(graph.outputs).toEqual(["logits", "sample"]);
  });

  test("derives attention's heads and scale", () => {
    expect(graph.nodes[6]).toMatchObject({ heads: 4, kvHeads: 2, headDim: 8, scale: 8 ** -0.5 });
  });

  test("is plain data", () => expect(JSON.parse(JSON.stringify(graph))).toStrictEqual(graph));

  test("lists a tied weight once", () => {
    expect(weightsOf(graph.nodes).map(({ name }) => name)).toEqual(["table", "q", "k", "v", "norm"]);
  });

  test("matches ops by base name", () => {
    expect(graph.nodes.filter((node) => isOp(node, "linear", "lm_head"))).toHaveLength(4);
  });
});

test("repeated ops are numbered", () => {
  const x = embed(new GraphBuilder(), table);
  expect([gelu(x).name, gelu(x).name]).toEqual(["gelu", "gelu_2"]);
});

const REFUSALS: Record<string, Record<string, (x: Value) => unknown>> = {
  "shape-mismatch": {
    "a matrix of the wrong width": (x) => linear(x, { weight: weight("w", 8, 31) }, "q"),
    "a bias of the wrong length": (x) => linear(x, { weight: weight("w", 8, 32), bias: weight("b", 1, 32) }, "q"),
    "a norm of the wrong length": (x) => rmsNorm(x, norm(16)),
    "a matrix as a norm's bias": (x) => layerNorm(x, { ...norm(32), bias: weight("b", 2, 32) }),
    "a part of a head": (x) => qkNorm(x, norm(12)),
    "unlike widths": (x) => siluMul(x, project(x, 16)),
    "unlike rows": (x) => add(x, outputRows(x)),
    "a rotation wider than a head": (x) => rope(x, turn(2, [1, 1])),
    "a cache of output rows": (x) => kvWrite(outputRows(x), outputRows(x), 8),
    "query heads that do not share evenly": (x) => pagedAttention(project(x, 48), kvWrite(x, x, 8)),
    "sampling every row": (x) => sample(x),
  },
  "bad-graph": {
    "attention without a cache": (x) => pagedAttention(x, x),
    "values of two graphs": (x) => add(x, embed(new GraphBuilder(), table)),
    "one name for two values": (x) => x.graph.finish(gelu(x).named("embed")),
  },
};

describe.each(Object.entries(REFUSALS))("refused as %s", (code, cases) => {
  test.each(Object.keys(cases))("%s", (name) => {
    expect(codeOf(() => cases[name](embed(new GraphBuilder(), table)))).toBe(code);
  });
});
