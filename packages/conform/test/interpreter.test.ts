import { programBackend } from "@plumbline/executor/backends";
import { interpret, type Program, SUBGROUP_SIZES } from "@plumbline/ir";
import { describe, expect, it } from "vitest";
import type { Shape } from "../src/cases/define.js";
import { selectShapes } from "../src/cases/index.js";
import { planFor } from "../src/run/rig.js";
import { InterpreterDevice } from "../src/subjects/interpreter-device.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { sampleOf, usesOf } from "./mutation/mutants.js";
import { complaints, DEVICES, HUGE, resultsOf, shapesWithout, THOROUGH } from "./support/run.js";

type Device = keyof typeof DEVICES;

/** What each device runs unless the run is thorough: all shapes on one, and on the rest those whose kernels differ. */
const FILTERS: Record<Device, string[]> = {
  portable: [],
  large: ["linear.edges", "linear.tall", "linear.normed", "fusion", "paged_attention.heads"],
  compact: [
    "fusion",
    "rms_norm",
    "qk_norm",
    "paged_attention.fused",
    "paged_attention.quantized",
    "sample:vocabulary=67",
  ],
  matrix: ["linear.formats:numerics=fast", "linear.odd", "linear.tall", "linear.split", "fusion:numerics=fast"],
  "small matrix": ["linear.odd", "linear.edges:numerics=fast", "fusion.products:numerics=fast"],
};

/** The shape with just enough of its cases to dispatch each of its programs. */
async function thinned(device: Device, shape: Shape): Promise<Shape> {
  const uses = await usesOf(DEVICES[device], shape);
  const cases = new Set<Shape["cases"][number]>();
  for (const use of uses.sort((a, b) => a.cases.size - b.cases.size)) {
    if (![...cases].some((each) => use.cases.has(each))) cases.add(sampleOf(use.cases, 1, device)[0]);
  }
  return { ...uses[0].shape, cases: [...cases] };
}

describe("the shipped GPU kernels, interpreted", () => {
  it.each(Object.keys(DEVICES) as Device[])(
    "are right and free of hazards on a %s device",
    { timeout: 1_800_000 },
    async (device) => {
      const wanted = selectShapes(THOROUGH ? [] : FILTERS[device]).map(({ id }) => id);
      const shapes: Shape[] = [];
      for (const shape of shapesWithout(HUGE).filter(({ id }) => wanted.includes(id))) {
        shapes.push(THOROUGH ? shape : await thinned(device, shape));
      }
      expect(complaints(await resultsOf(interpretedSubject(DEVICES[device]), shapes))).toEqual([]);
    },
  );

  const EVERY_KERNEL = [
    "trap.sum:rows=1",
    "trap.product",
    "fusion.converted:norm=layer;rows=5;fill=normal",
    "fusion.norms:chain=feed_forward;numerics=fast;fill=normal",
    "gelu:width=45;rows=3;fill=normal",
    "paged_attention.fused:prepare=norm_rope;batch=520+1;fill=normal",
    "top_k:routing=biased;fill=normal",
    "experts.gated:numerics=exact",
    "blend:shared=gated;fill=normal",
    "receive:rows=3",
    "gdn_gates:fill=normal",
    "gated_rms_norm:size=15;fill=normal",
    "l2_norm:headDim=10;fill=normal",
    "ssm_update:heads=3x3x7x37",
    "state_snapshot:undone=1",
    "act_quant.dynamic:activations=nvfp4/g16;width=77;fill=normal",
    "argmax:vocabulary=67;logits=spread",
    "sample.feedback:setting=all",
    "sample.feedback:setting=warm",
  ];

  it.each(SUBGROUP_SIZES)("are right and free of hazards with subgroups of %i", async (subgroupSize) => {
    const shapes = await Promise.all(selectShapes(EVERY_KERNEL).map((shape) => thinned("portable", shape)));
    const subject = interpretedSubject(DEVICES.portable, (program, inputs, options) =>
      interpret(program, inputs, { ...options, subgroupSize }),
    );
    expect(complaints(await resultsOf(subject, shapes))).toEqual([]);
  });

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
    // A short window never has enough keys to split, and bidirectional attention always takes the tiled kernel.
    const neverSplits = ({ id }: Shape): boolean => /window=(1|5|40);|bidirectional/.test(id);
    for (const shape of selectShapes(["paged_attention", "non_finite.cache"]).filter((each) => !neverSplits(each))) {
      const names = (await usesOf(DEVICES.portable, shape)).map(({ program }) => program.name);
      expect(names, shape.id).toContain("attention_split");
    }
  });
});
