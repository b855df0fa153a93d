import { policyNamed } from "@plumbline/vocab";
import { inSlices } from "@plumbline/vocab/internal";
import { expect, test } from "vitest";
import { planGraph, programBackend } from "../src/backends.js";
import { trialsOf } from "../src/gpu/check/trials.js";
import { launchesOf } from "../src/gpu/launches.js";
import { StepData, stepShape } from "../src/gpu/step-data.js";
import { tinyModel } from "./support/tiny-model.js";

// A software adapter has one launch for each matmul, so no test on it can show this.
test("the load-time check dispatches each of a large GPU's launches for a matmul", async () => {
  const capabilities = { bindingBytes: 2 ** 31, workgroupBytes: 49_152, workgroupThreads: 1024 };
  const backend = programBackend(capabilities, () => {});
  const limits = { tokens: 32, outputs: 32, sequences: 1, context: 1024, pages: 32 };
  const plan = planGraph(tinyModel({ format: "q4_0", layers: 1 }).graph, backend, policyNamed("fast"), limits);
  const stages = await inSlices(launchesOf(plan, backend.kernels, capabilities, new StepData(plan)));
  const tried = [...stages].flatMap(([stage, launches]) => {
    const trials = trialsOf(launches, { stage, limits, capabilities });
    return launches
      .filter(({ group }) => group.kernel === "gemv")
      .map(({ group, launch }) =>
        trials
          .filter((each) => each.group === group && launch.workgroups(stepShape([each.span])))
          .map(({ span }) => stepShape([span])[stage.rows]),
      );
  });
  // Launches for 1, 4 and 8 rows of all five groups, and for 16 rows of four, each with every row of a tile.
  const eachLayerGroup = (rows) => new Array(4).fill(rows).flat();
  expect(tried).toEqual([...eachLayerGroup([[1]]), ...eachLayerGroup([[4], [8], [32]]), [1], [4], [19]]);
});
