import { library } from "../../tsup.base.js";

export default library([
  "src/index.ts",
  "src/backends.ts",
  "src/internal.ts",
  "src/platform/node.ts",
  "src/platform/browser.ts",
]);
