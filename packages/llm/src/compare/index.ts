export {
  type Candidate,
  type CompareOptions,
  type Comparison,
  compareModels,
  type ModelScore,
  type Score,
} from "./compare.js";
export type { Estimate } from "./statistics.js";
