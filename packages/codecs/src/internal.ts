// For Plumbline's other packages, which pin this one's exact version. Any release may change it.
export { type Codes, TERMS, type Term, type TermName } from "./layout/layout.js";
export { type PlaneShape, periodOf, planeShapes, scaledRunOf } from "./layout/planes.js";
