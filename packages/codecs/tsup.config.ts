import { library } from "../../tsup.base.js";

export default library([
  "src/index.ts",
  "src/internal.ts",
  "src/internal-feedback.ts",
  "src/grids/node.ts",
  "src/grids/browser.ts",
]);
