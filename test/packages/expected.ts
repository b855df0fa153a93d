import { golden } from "../support/goldens.js";
import { generate } from "./apps/generate.js";

export const MODEL: string = golden("models/qwen3/model.gguf");

/** The tokens that the sources give in Node. */
export const EXPECTED: string = await generate(MODEL);
