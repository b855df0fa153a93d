import { mix } from "./gumbel.js";

/** A 64-bit fingerprint in hex, to tell plans and kernels apart. It is no defence against forgery. */
export function digestOf(text: string): string {
  let low = text.length;
  let high = 0;
  for (let i = 0; i < text.length; i++) {
    low = mix(low + text.charCodeAt(i));
    high = mix(high ^ low);
  }
  return [high, low].map((half) => half.toString(16).padStart(8, "0")).join("");
}
