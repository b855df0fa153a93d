import { readFileSync } from "node:fs";
import { golden } from "../../../test/support/goldens.js";

export function goldenBytes(name: string): Uint8Array {
  return new Uint8Array(readFileSync(golden(`codecs/${name}`)));
}

export function goldenFloats(name: string): Float32Array {
  return new Float32Array(goldenBytes(name).buffer);
}

export function goldenJson<Shape>(name: string): Shape {
  return JSON.parse(readFileSync(golden(`codecs/${name}`), "utf8"));
}

export const goldenLayout = goldenJson<{
  row_ranges_half_open: Record<string, [number, number]>;
  types: Record<string, { ggml_type: number; block_values: number; block_bytes: number }>;
}>("layout.json");
