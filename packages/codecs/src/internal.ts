// For Plumbline's other packages, which pin this one's exact version. Any release may change it.

export type { Crew } from "./feedback/crew.js";
export { encodeWithFeedback } from "./feedback/encode.js";
export { MAX_FEEDBACK_COLUMNS } from "./feedback/feedback.js";
export { type Fit, fitFeedback } from "./feedback/fit.js";
export { addProduct, type Product } from "./feedback/kernels.js";
export { E4M3, encodeMinifloat } from "./floats/minifloat.js";
export { type Codes, TERMS, type Term, type TermName } from "./layout/layout.js";
export { type PlaneShape, periodOf, planeShapes, scaledRunOf } from "./layout/planes.js";
