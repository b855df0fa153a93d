import { library } from "../../tsup.base.js";

export default library(["src/plumb.ts"]);
