import { golden } from "../support/goldens.js";
import { answer } from "./answer.js";

/** What the reference backend generates in Node from the golden Llama. */
export const { tokens: EXPECTED } = await answer(golden("models/llama/model.gguf"), { backend: "reference" });
