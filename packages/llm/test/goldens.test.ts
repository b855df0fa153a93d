import { describe } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { goldenTests, type Run } from "./golden-cases.js";
import { logitsOf } from "./golden-logits.js";

const run: Run = (model, options, tokens) => logitsOf(golden(`models/${model}`), options, tokens);

describe("the CPU backend", () => goldenTests("cpu", run));
describeGpu("the GPU backend", () => goldenTests("gpu", run));
