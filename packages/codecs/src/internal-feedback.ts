// For the quantizer. A bundler would put these in every page if they were in `internal.ts`, since a codec imports them on use.

export type { Crew } from "./feedback/crew.js";
export { encodeWithFeedback } from "./feedback/encode.js";
export { type Feedback, MAX_FEEDBACK_COLUMNS } from "./feedback/feedback.js";
export { fitFeedback } from "./feedback/fit.js";
export { addProduct, type Product } from "./feedback/kernels.js";
