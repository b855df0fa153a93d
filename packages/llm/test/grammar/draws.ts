import type { Sampling } from "@plumbline/executor/backends";
import type { Sample } from "@plumbline/executor/internal";
import { chooseToken } from "../../../executor/src/backend/sampler.js";

/** Draws as the engine lets `choose` draw. */
export function samplerOf(logits: Float32Array, sampling: Sampling, position: number): Sample {
  return (changes, among) => chooseToken(among?.logits ?? logits, { ...sampling, ...changes }, position, among?.tokens);
}
