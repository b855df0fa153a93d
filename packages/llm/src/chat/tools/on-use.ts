// What only a chat with tools needs, or one that its template refuses, as one entry to load on use.
export { findToolHabits } from "./discover.js";
export { fitTools, flattened, withDescriptions } from "./offer.js";
export { CallReader } from "./read.js";
