import { ANY_TEXT, lengthsOf } from "./automaton.js";
import type { StringShape, Union } from "./shapes.js";

const lengths = lengthsOf([[0]], [true], 0, Infinity);
const text: StringShape = { type: "string", automaton: ANY_TEXT, lengths, checks: [], except: [] };

/** The schema `true`, which needs no compiling. */
export const ANYTHING: Union = [null, true, false].map((value) => ({ type: "constant", value }));

ANYTHING.push(
  text,
  { type: "number", nonSteps: [], except: new Set() },
  { type: "array", edges: [[{ item: ANYTHING, to: 0 }]], lengths, unique: false, except: [] },
  { type: "object", slots: [{ key: text, value: ANYTHING, required: false }], least: 0, most: Infinity, except: [] },
);
