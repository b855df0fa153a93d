import * as ir from "@plumbline/ir";
import { cases } from "../define.js";
import { FILLS, type Fill, tokensOf } from "../fills.js";
import type { Random } from "../random.js";
import type { Scene } from "../scene.js";
import { parseBatch, type Script, spanOf } from "../steps.js";

/** A fresh state, a window that is part full, each side of a tile's edge, and sequences side by side. */
const BATCHES = ["0+1", "1+1", "9+1", "0+2", "2+5", "0+33", "3+34", "5+1,0+35,2+3"];

const stateless = { rows: [1, 3, 70], fill: FILLS };
const stateful = { batch: BATCHES, fill: ["normal", "outliers", "zero"] } as const;
/** A rounding that goes the other way stays in the state, so the bound is tight only for a sequence's first rows. */
const narrow = { batch: ["0+1", "1+1", "0+3", "2+1,0+2", "3+34"], fill: stateful.fill } as const;
const NARROW_STATES = ["f16", "bf16", "fp8"] as const;

/** A step with this batch, between one that feeds each sequence's earlier rows and one that shows the state it left. */
function script({ batch, fill }: { batch: string; fill: Fill }, random: Random): Script {
  const sequences = random.permutation(4);
  const spans = parseBatch(batch).map((span, index) => ({ ...span, sequence: sequences[index] }));
  const span = (sequence: number, position: number, rows: number): Script[0][0] =>
    spanOf(tokensOf(random, fill, rows), { sequence, position });
  const steps = [
    spans.filter(({ position }) => position > 0).map(({ sequence, position }) => span(sequence, 0, position)),
    spans.map(({ sequence, position, rows }) => span(sequence, position, rows)),
    spans.map(({ sequence, position, rows }) => span(sequence, position + rows, 1)),
  ];
  return steps.filter((step) => step.length > 0);
}

/** `layout` is heads, key heads, a key's size and a value's: `4x2x16x32`. */
function headsOf(layout: string): ir.RecurrentHeads {
  const [heads, keyHeads, keyDim, valueDim] = layout.split("x").map(Number);
  return { heads, keyHeads, keyDim, valueDim };
}

/** From slow to quick forgetting. */
function gateWeights(scene: Scene, heads: number): Pick<ir.Scan, "rates" | "bias"> {
  const rates = Array.from({ length: heads }, (_, head) => -0.02 * 6 ** (head % 5));
  return { rates: scene.weight("f32", heads, rates), bias: scene.vector(heads) };
}

function convolution(scene: Scene, width: number, taps: number): ir.Value {
  const weights = {
    taps: scene.vector(taps * width),
    ...(taps === 4 ? { bias: scene.vector(width) } : { silu: false }),
  };
  return ir.conv1dUpdate(scene.input(width), ir.windowState(scene.graph, width, taps), weights);
}

function deltaRule(scene: Scene, shape: ir.RecurrentHeads): ir.Value {
  const state = ir.headsState(scene.graph, shape);
  const [x, b, a] = [ir.channelsOf(shape), shape.heads, shape.heads].map((width) => scene.input(width));
  const qkv = ir.l2Norm(x, 2 * shape.keyHeads, shape.keyDim, 1e-6);
  return ir.gdnRecurrence(qkv, ir.gdnGates(ir.concat(b, a), gateWeights(scene, shape.heads)), state, shape);
}

function scan(scene: Scene, shape: ir.RecurrentHeads): ir.Value {
  const weights = { ...gateWeights(scene, shape.heads), skips: scene.vector(shape.heads, 1) };
  const [xbc, dt] = [scene.input(ir.channelsOf(shape)), scene.input(shape.heads)];
  return ir.ssmUpdate(xbc, dt, ir.headsState(scene.graph, shape), { ...shape, ...weights, stepLimits: [0.2, 30] });
}

function gatedNorm(scene: Scene, size: number, gateFirst: boolean): ir.Value {
  const norm = { ...scene.norm(gateFirst ? 3 * size : size), size, gateFirst };
  return ir.gatedRmsNorm(scene.input(3 * size), scene.input(3 * size), norm);
}

const GATED_CHAINS = {
  heads: (scene: Scene) => ir.sigmoidGateMul(scene.input(64), ir.repeat(scene.input(4), 16, 1)),
  norm: (scene: Scene) => gatedNorm(scene, 32, false),
  sigmoid: (scene: Scene) => ir.sigmoidGateMul(scene.input(64), ir.split(scene.input(128), 16, 16, 32)),
};

export const recurrentCases = [
  ...cases("split", {
    shapes: { stride: [15, 45] },
    inputs: { rows: [1, 3, 70] },
    build: ({ stride }, scene) => ir.split(scene.input(45), 3, 7, stride),
  }),
  ...cases("concat", {
    shapes: { seam: [45] },
    inputs: { rows: [1, 3, 70] },
    build: ({ seam }, scene) => ir.concat(scene.input(seam), scene.input(257)),
  }),
  ...cases("concat.runs", {
    shapes: { fused: [true, false] },
    inputs: { rows: [1, 70] },
    build: (_, scene) => ir.concat(ir.split(scene.input(45), 3, 7, 15), scene.input(270), 3),
  }),
  ...cases("repeat", {
    shapes: { size: [1, 15] },
    inputs: { rows: [1, 70] },
    build: ({ size }, scene) => ir.repeat(scene.input(45), 7, size),
  }),
  ...cases("gdn_gates", {
    shapes: { heads: [7] },
    inputs: stateless,
    build: ({ heads }, scene) => ir.gdnGates(scene.input(2 * heads), gateWeights(scene, heads)),
  }),
  ...cases("l2_norm", {
    shapes: { headDim: [10, 128] },
    inputs: stateless,
    build: ({ headDim }, scene) => ir.l2Norm(scene.input(3 * headDim + 7), 2, headDim, 1e-6),
  }),
  ...cases("gated_rms_norm", {
    shapes: { size: [15, 160], gateFirst: [false, true] },
    inputs: stateless,
    build: ({ size, gateFirst }, scene) => gatedNorm(scene, size, gateFirst),
  }),
  ...cases("conv1d_update", {
    shapes: { width: [257], taps: [2, 4] },
    inputs: stateful,
    build: ({ width, taps }, scene) => convolution(scene, width, taps),
    script,
  }),
  ...cases("gdn_recurrence", {
    shapes: { heads: ["4x2x16x32", "3x1x10x37"], fused: [true, false] },
    inputs: stateful,
    build: ({ heads }, scene) => deltaRule(scene, headsOf(heads)),
    script,
  }),
  ...cases("ssm_update", {
    shapes: { heads: ["4x2x24x16", "3x3x7x37"] },
    inputs: stateful,
    build: ({ heads }, scene) => scan(scene, headsOf(heads)),
    script,
  }),
  ...cases("conv1d_update.narrow", {
    shapes: { state: NARROW_STATES, taps: [4, 7] },
    inputs: { ...narrow, fill: [...narrow.fill, "tiny"] },
    build: ({ taps }, scene) => convolution(scene, 530, taps),
    script,
  }),
  ...cases("gdn_recurrence.narrow", {
    shapes: { state: NARROW_STATES, heads: ["3x1x21x37"] },
    inputs: narrow,
    build: ({ heads }, scene) => deltaRule(scene, headsOf(heads)),
    script,
  }),
  ...cases("ssm_update.narrow", {
    shapes: { state: NARROW_STATES, heads: ["2x1x16x32"] },
    // A product of outliers is past the range of f16.
    inputs: { ...narrow, fill: ["normal", "sparse", "zero"] },
    build: ({ heads }, scene) => scan(scene, headsOf(heads)),
    script,
  }),
  ...cases("non_finite.state", {
    shapes: { state: ["f16"], of: ["conv1d_update", "ssm_update"] },
    inputs: { rows: [1, 3] },
    build: ({ of }, scene) => (of === "conv1d_update" ? convolution(scene, 257, 4) : scan(scene, headsOf("2x1x16x32"))),
    script: ({ rows }, random) => [[spanOf(tokensOf(random, "huge", rows))]],
    rejected: true,
  }),
  ...cases("state_snapshot", {
    shapes: { of: ["conv1d_update", "gdn_recurrence"], state: ["f32", "fp8"] },
    inputs: { undone: [1, 5] },
    build: ({ of }, scene) =>
      of === "conv1d_update" ? convolution(scene, 257, 4) : deltaRule(scene, headsOf("4x2x16x32")),
    script({ undone }, random) {
      const tokens = (rows: number): number[] => tokensOf(random, "normal", rows);
      return [
        [spanOf(tokens(6), { sequence: 1 })],
        [spanOf(tokens(undone), { sequence: 1, position: 6, snapshot: 3 })],
        [spanOf(tokens(2), { sequence: 3, position: 6 }), spanOf(tokens(1), { sequence: 1, position: 6 + undone })],
      ];
    },
  }),
  ...cases("state_snapshot.rows", {
    shapes: { of: ["conv1d_update", "gdn_recurrence"], state: ["f32", "fp8"] },
    inputs: { rows: [3, 34] },
    build: ({ of }, scene) =>
      of === "conv1d_update" ? convolution(scene, 257, 4) : deltaRule(scene, headsOf("4x2x16x32")),
    script({ rows }, random) {
      const tokens = (count: number): number[] => tokensOf(random, "normal", count);
      return [
        [spanOf(tokens(rows), { sequence: 1, rowSnapshots: [3, 0] })],
        [spanOf(tokens(1), { sequence: 3, position: 1 }), spanOf(tokens(1), { sequence: 0, position: 2 })],
      ];
    },
  }),
  ...cases("fusion.gates", {
    shapes: { chain: ["norm", "sigmoid"], numerics: ["fast"], limit: [4] },
    inputs: { rows: [1, 3], fill: ["normal", "outliers", "zero"] },
    build: ({ chain }, scene) => scene.linear(GATED_CHAINS[chain](scene), "q8_0", 19),
  }),
];
