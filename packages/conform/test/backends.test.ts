import { describe, expect, it } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { selectShapes } from "../src/cases/index.js";
import { runCases, type Subject } from "../src/index.js";
import { Rig } from "../src/run/rig.js";
import { opened } from "./support/opened.js";
import { collect, complaints, THOROUGH } from "./support/run.js";

const MINUTES = 60_000;

/** Worked out by hand, so that these do not rest on the reference: a case, and the start of each output's last row. */
const ANSWERS: [filter: string, outputs: number[][], tolerance: number][] = [
  ["trap.norm_overflow", [[8, 0]], 1e-5],
  // 70,000 as an f16 operand is 70,016.
  ["trap.large_activation", [[273.44]], 0.07],
  ["trap.sum", [[32_896]], 0],
  [
    "trap.activations",
    [
      [20.625, 0, 0, 100],
      [20.625, -2.354e-5, 0, 100],
    ],
    1e-4,
  ],
  ["trap.softmax", [[0.5, 0.5]], 1e-6],
];

function givesKnownAnswers(subject: () => Subject): void {
  it.each(ANSWERS)("gives the known answer to %s", async (filter, answers, tolerance) => {
    for (const { model, settings, cases } of selectShapes([filter])) {
      const rig = await Rig.load(subject(), model(), settings);
      for (const { id, script } of cases) {
        for (const [index, { expected, actual }] of (await rig.step(script()[0])).entries()) {
          const lastRow = actual.subarray(-expected[0].values.length);
          const errors = answers[index].map((answer, column) => Math.abs(lastRow[column] - answer));
          expect(Math.max(...errors), id).toBeLessThanOrEqual(tolerance);
        }
      }
      await rig.dispose();
    }
  });
}

describe("the CPU", () => givesKnownAnswers(opened("cpu")));
describe("the reference", () => givesKnownAnswers(opened("reference")));
describe("the interpreter", () => givesKnownAnswers(opened("interpreter")));

describeGpu("WebGPU", () => {
  const subject = opened("gpu");
  givesKnownAnswers(subject);

  // A software adapter takes about half a second to compile a kernel, so these are the shapes with most to show.
  const FILTERS = [
    "embed.formats:format=tq1_0",
    "embed.positions",
    "linear.formats:format=q4_k;numerics=fast",
    "linear.formats:format=q6_k;numerics=exact",
    "linear.formats:format=mxfp4;numerics=fast",
    "linear.formats:format=iq2_xs;numerics=fast",
    "linear.edges:width=65",
    "linear.long:columns=14336;numerics=fast",
    "linear.integers",
    "rms_norm:width=512",
    "layer_norm:width=45",
    "width=45",
    "rope:headDim=15",
    "paged_attention.positions:numerics=fast",
    "gelu.erf",
    "paged_attention.bidirectional",
    "paged_attention.window:window=40",
    "paged_attention.reach:reach=5-1",
    "paged_attention.pools:pool=40",
    "paged_attention.softcap:softcap=0.5;numerics=fast",
    "paged_attention.sinks:sinks=2;numerics=fast",
    "paged_attention.values:heads=4x2x10x70;kv=q8_0",
    "latent_attention:heads=5x104x72;kv=f16",
    "index_select:count=5",
    "embed.supplied",
    "embed.adapter",
    "embed.part",
    "paged_attention.bias:radius=20;mask=bidirectional;numerics=fast",
    "paged_attention.fused:prepare=norm_rope",
    "fusion.products:chain=gated;numerics=fast",
    "fusion.norms:numerics=fast",
    "fusion.head:numerics=fast",
    "sample:vocabulary=67",
    "conv1d_update:taps=4",
    "state_snapshot:of=conv1d_update",
    "gdn_recurrence:heads=3x1x10x37;fused=true",
    "non_finite.rows",
    "non_finite.cache",
    "trap",
  ];

  it("passes at least 500 cases", { timeout: 20 * MINUTES }, async () => {
    const results = await collect(runCases(subject(), THOROUGH ? [] : FILTERS));
    expect(results.length).toBeGreaterThanOrEqual(500);
    expect(complaints(results)).toEqual([]);
  });
});
