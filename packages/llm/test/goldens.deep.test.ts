import { describe } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { goldenTests, type Run } from "./golden-cases.js";
import { logitsOf } from "./golden-logits.js";

const run: Run = (model, options, tokens) => logitsOf(golden(`models/${model}`), options, tokens);

describe("the reference backend", () => goldenTests("reference", run));
