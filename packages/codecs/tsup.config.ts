import { library } from "../../tsup.base.js";

export default library(["src/index.ts", "src/internal.ts", "src/grids/node.ts", "src/grids/browser.ts"]);
