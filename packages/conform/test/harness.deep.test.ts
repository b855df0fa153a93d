import { GpuError } from "@plumbline/executor";
import { type Backend, referenceBackend, type StepResult } from "@plumbline/executor/backends";
import { interpret, type Program } from "@plumbline/ir";
import { describe, expect, it } from "vitest";
import { selectShapes } from "../src/cases/index.js";
import { type CaseResult, reportHtml, reportOf, runCases } from "../src/index.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { OPERATORS, type Operator } from "./mutation/operators.js";
import { mutate } from "./mutation/sites.js";
import { spoilt, subjectOf } from "./support/faulty.js";
import { collect, DEVICES, resultsOf } from "./support/run.js";

function statuses(results: readonly CaseResult[]): string[] {
  return results.map(({ status }) => status);
}

const ONE_CASE = ["gelu:width=45;rows=3;fill=normal"];

describe("at a real model's row lengths", () => {
  const LONG = [4096, 14_336].flatMap((columns) =>
    ["exact", "fast"].map((numerics) => `columns=${columns};numerics=${numerics}`),
  );

  it.each(LONG)("a kernel that accumulates in f16 fails: %s", async (shape) => {
    const operator: Operator = { statement: OPERATORS["lower precision"].statement };
    const inHalves = (program: Program): Program => mutate(program, operator, (site) => site.startsWith("sum ="));
    const subject = interpretedSubject(DEVICES.portable, (program, ...rest) => interpret(inHalves(program), ...rest));
    const filters = [1, 33].map((rows) => `linear.long:${shape};rows=${rows};fill=sparse`);
    const results = await collect(runCases(subject, filters));
    expect(results.map(({ reason }) => reason)).toEqual(filters.map(() => expect.stringMatching(/; expected .* ± /)));
  });

  it.each(LONG)("a kernel that drops any one term fails: %s", async (shape) => {
    const [original] = selectShapes([`linear.long:${shape};rows=32;fill=comb`]);
    const model = original.model();
    const columns = model.graph.nodes[0].width;
    for (const dropped of [0, 31, 1234, columns / 2, columns - 1]) {
      const backend: Backend = {
        ...referenceBackend,
        load: (plan, read) =>
          referenceBackend.load(plan, async (weight, ...range) => {
            const bytes = await read(weight, ...range);
            if (weight.format !== "q8_0") return bytes;
            // A block of q8_0 is an f16 scale and 32 codes.
            const code = 34 * Math.floor(dropped / 32) + 2 + (dropped % 32);
            return bytes.map((byte, index) => (index % (bytes.length / weight.rows) === code ? 0 : byte));
          }),
      };
      const results = await resultsOf(subjectOf(backend), [{ ...original, model: () => model }]);
      expect(results[0].reason, `column ${dropped}`).toMatch(/; expected .* ± /);
    }
  });
});

it("a lost device fails one case and ends the run", async () => {
  let steps = 0;
  const subject = spoilt((result: StepResult) => {
    if (++steps > 2) throw new GpuError("lost", "The GPU device was lost.");
    return result;
  });
  const run = runCases(subject, ["gelu"]);
  const results = await collect(run);
  expect(statuses(results)).toEqual(["passed", "passed", "failed"]);
  expect(results[2]).toMatchObject({ deviceLost: true, reason: expect.stringContaining(`${run.total - 3} not run`) });
});

describe("a case", () => {
  const withValues = (change: (values: Float32Array) => Float32Array) =>
    spoilt(({ tokens, values }: StepResult) => ({ tokens, values: { gelu: change(values.gelu) } }));

  it.each([
    ["is cut", (values: Float32Array) => values.subarray(1), /has 134 values; expected 135/],
    ["is padded", (values: Float32Array) => Float32Array.of(...values, 0), /has 136 values; expected 135/],
    ["holds a NaN", (values: Float32Array) => values.fill(Number.NaN, 46, 47), /gelu\[1\]\[1\] is NaN/],
  ])("fails if the output %s", async (_name, change, reason) => {
    const [result] = await collect(runCases(withValues(change), ONE_CASE));
    expect(result).toMatchObject({ status: "failed", reason: expect.stringMatching(reason) });
  });

  it("fails if a guard word after the output is touched", async () => {
    const subject = interpretedSubject(DEVICES.portable, (program, inputs, options) => {
      const run = interpret(program, inputs, options);
      if (program.name === "unary") new Float32Array(run.outputs[0].buffer)[135] = 0;
      return run;
    });
    const [result] = await collect(runCases(subject, ONE_CASE));
    expect(result.reason).toMatch(/outside its output, to word 135/);
  });

  it("is unsupported, not passed, on a backend with no kernel for it", async () => {
    const [kernel] = referenceBackend.kernels;
    const subject = subjectOf({
      ...referenceBackend,
      kernels: [{ ...kernel, ops: kernel.ops.filter((op) => op !== "gelu") }],
    });
    const results = await collect(runCases(subject, [...ONE_CASE, "trap.sum:rows=1"]));
    expect(statuses(results)).toEqual(["unsupported", "passed"]);
    expect(reportOf(subject, results)).toMatchObject({ version: 1, passed: 1, failed: 0, unsupported: 1 });
  });
});

it("keeps a driver's message as text in the HTML report", async () => {
  const subject = spoilt(() => {
    throw new Error('<script src="x">&');
  });
  const html = reportHtml(reportOf(subject, await collect(runCases(subject, ONE_CASE)), { "<b>": "</dd>" }));
  expect(html).toContain("&#60;script src=&#34;x&#34;&#62;&#38;");
  expect(html).not.toMatch(/<script|<dt><b>|https?:/);
});
