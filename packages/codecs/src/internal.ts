// For Plumbline's other packages, which pin this one's exact version. Any release may change it.

export { CodecError } from "./errors.js";
export { E4M3, encodeMinifloat } from "./floats/minifloat.js";
export { type Codes, TERMS, type Term, type TermName } from "./layout/layout.js";
export { type PlaneShape, periodOf, planeShapes, scaledRunOf } from "./layout/planes.js";
