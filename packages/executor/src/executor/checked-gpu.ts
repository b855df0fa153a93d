// One entry to load on use, since each further one cuts a page's code into more chunks. The load-time check has nearly
// all of the reference.
export { gpuBackend } from "../gpu/backend.js";
export { loadChecked } from "../gpu/check/strike.js";
export { referenceBackend } from "../reference/backend.js";
