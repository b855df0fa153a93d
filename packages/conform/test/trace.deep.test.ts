import { interpret } from "@plumbline/ir";
import { describe, expect, it } from "vitest";
import { tinyModel } from "../../executor/test/support/tiny-model.js";
import { openSubject, type Subject, traceModel } from "../src/index.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { OPERATORS } from "./mutation/operators.js";
import { mutate } from "./mutation/sites.js";
import { collect, complaints, DEVICES } from "./support/run.js";

const model = { ...tinyModel({ format: "q8_0", qkNorm: true }), context: 40 };

function withZeroed(kernel: string, site: string): Subject {
  return interpretedSubject(DEVICES.portable, (program, ...rest) => {
    const spoil = (each: string): boolean => program.name === kernel && each.includes(site);
    return interpret(mutate(program, OPERATORS["hard-coded zero"], spoil), ...rest);
  });
}

describe("tracing a model", () => {
  it.each(["cpu", "interpreter", "reference"] as const)("finds nothing wrong on %s", async (backend) => {
    const trace = traceModel(await openSubject({ backend }), model);
    const results = await collect(trace);
    expect(complaints(results)).toEqual([]);
    expect(results).toHaveLength(trace.total);
  });

  it("names the first node to go wrong, with its kernel still fused", async () => {
    const results = await collect(traceModel(withZeroed("gemv", "add(residual, result)"), model));
    expect(complaints(results)).toHaveLength(1);
    expect(results.at(-1)).toMatchObject({
      id: "model:rows=1;node=blk.0.residual_add",
      kernel: "gemv",
      nodes: ["blk.0.o", "blk.0.residual_add"],
    });
  });

  it("finds a fault that only a prompt meets", async () => {
    const results = await collect(traceModel(withZeroed("attention_tile", "outputs"), model));
    expect(results.at(-1)).toMatchObject({ id: "model:rows=33;node=blk.0.paged_attention", status: "failed" });
  });

  it.each(["cpu", "interpreter"] as const)(
    "names the node where a NaN arises, though %s rejects the step",
    async (backend) => {
      const read: typeof model.read = async (weight, ...range) => {
        const bytes = await model.read(weight, ...range);
        return weight.name === "blk.1.down.weight" ? bytes.fill(0xff, 0, 2) : bytes;
      };
      const results = await collect(traceModel(await openSubject({ backend }), { ...model, read }));
      expect(results.at(-1)).toMatchObject({ status: "failed", nodes: expect.arrayContaining(["blk.1.down"]) });
    },
  );
});
