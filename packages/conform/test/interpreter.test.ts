import { programBackend } from "@plumbline/executor/backends";
import { interpret, type Program } from "@plumbline/ir";
import { describe, expect, it } from "vitest";
import type { Shape } from "../src/cases/define.js";
import { selectShapes } from "../src/cases/index.js";
import { planFor } from "../src/run/rig.js";
import { InterpreterDevice } from "../src/subjects/interpreter-device.js";
import { usesOf } from "./mutation/mutants.js";
import { EVERY_KERNEL, expectEveryKernelRight } from "./support/interpreted.js";
import { DEVICES } from "./support/run.js";

describe("the shipped GPU kernels, interpreted", () => {
  it("are right and free of hazards, in a case each", () => expectEveryKernelRight(32));

  it("are all among those tried at every subgroup size", async () => {
    const compiled = new Set<string>();
    class Listing extends InterpreterDevice {
      override compile(program: Program): Promise<Program> {
        compiled.add(program.name);
        return super.compile(program);
      }
    }
    const backend = programBackend(DEVICES.portable, () => new Listing(DEVICES.portable, interpret));
    const dispatched = new Set<string>();
    const kernels = new Set<string>();
    for (const shape of selectShapes(EVERY_KERNEL)) {
      const { graph, read } = shape.model();
      const { plan } = await backend.load(planFor(backend, graph, shape.settings), read);
      for (const { kernel } of plan.stages.flatMap((stage) => stage.groups)) kernels.add(kernel);
      for (const { program } of await usesOf(DEVICES.portable, shape)) dispatched.add(program.name);
    }
    expect(kernels).toEqual(new Set(backend.kernels.map(({ id }) => id)));
    expect(dispatched).toEqual(compiled);
  });

  // Which attention kernel runs depends on the step, so a new threshold could quietly leave cases on one side of it.
  it("are given contexts long enough to split by every attention suite", async () => {
    // A short window never has enough keys to split, and attention with later keys or a bias always takes the tiled kernel.
    // The suites for matrix units have prompts alone.
    const neverSplits = ({ id }: Shape): boolean =>
      /window=(1|5|40);|bidirectional|tower|reach|bias|matrices|rising|padded/.test(id);
    for (const shape of selectShapes(["paged_attention", "non_finite.cache"]).filter((each) => !neverSplits(each))) {
      const names = (await usesOf(DEVICES.portable, shape)).map(({ program }) => program.name);
      expect(names, shape.id).toContain("attention_split");
    }
  });
});
