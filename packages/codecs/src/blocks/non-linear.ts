import type { BlockDescription } from "./description.js";
import { codes, half, signedScales, striped } from "./fields.js";
import { F16_PER_32, nibbles } from "./simple.js";

// Four-bit codes whose levels lie closer together near zero, where most weights are.

const LEVELS = {
  kind: "table",
  bits: 4,
  table: [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113],
} as const;

export const iq4_nl: BlockDescription = {
  ggmlType: 20,
  blockValues: 32,
  blockBytes: 18,
  layout: { codes: LEVELS, superScales: F16_PER_32 },
  search: { inward: 45, outward: 50, mirrorEvery: 3, trials: 36, weightedTrials: 48 },
  fields: { superScales: half(0), low: nibbles(2) },
};

export const iq4_xs: BlockDescription = {
  ggmlType: 23,
  blockValues: 256,
  blockBytes: 136,
  layout: { codes: LEVELS, superScales: { type: "f16", group: 256 }, groupScales: { type: "i8", group: 32 } },
  groupScaleRange: [-32, 31],
  search: { inward: 45, outward: 50, mirrorEvery: 3, trials: 36, weightedTrials: 48 },
  fields: {
    superScales: half(0),
    groupScales: signedScales({ at: 2, items: 8, high: striped(2, 1), low: striped(4, 1, 2) }),
    low: codes({ at: 8, items: 256, bits: 4, width: 16 }),
  },
};
