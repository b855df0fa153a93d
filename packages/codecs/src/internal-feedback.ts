// For the quantizer. A bundler would put these in every page if they were in `internal.ts`, since a codec imports them on use.

export { type Crew, perform, type Task } from "./feedback/crew.js";
export { encodeWithFeedback, FEEDBACK_ROWS } from "./feedback/encode.js";
export { MAX_FEEDBACK_COLUMNS } from "./feedback/feedback.js";
export { columnSquares, fitFeedback, type Samples } from "./feedback/fit.js";
