import { groupedRmsNorm, streamAdd, streamGate, streamMix } from "@plumbline/ir";
import { cases } from "../define.js";

const STREAMS = 3;
const shapes = { size: [15, 260] };
const inputs = { rows: [1, 5], fill: ["normal", "outliers", "zero", "sparse"] } as const;

export const streamCases = [
  ...cases("grouped_rms_norm", {
    shapes,
    inputs,
    build: ({ size }, scene) => groupedRmsNorm(scene.input(STREAMS * size), scene.norm(STREAMS * size), size),
  }),
  ...cases("stream_mix", {
    shapes,
    inputs,
    build: ({ size }, scene) => streamMix(scene.input(STREAMS * size), scene.input(STREAMS * size), size),
  }),
  ...cases("stream_add", {
    shapes,
    inputs,
    build: ({ size }, scene) => streamAdd(scene.input(STREAMS * size), scene.input(size), scene.input(STREAMS)),
  }),
  ...cases("stream_gate", {
    shapes,
    inputs,
    build: ({ size }, scene) => streamGate(scene.input(STREAMS * size), scene.input(STREAMS * size), scene.input(size)),
  }),
];
