// A script that generates three tokens and returns: `three-tokens.ts BACKEND [dispose]`.
import type { BackendChoice } from "../../src/executor/executor.js";
import { Executor } from "../../src/index.js";
import { tinyModel } from "./tiny-model.js";

const [backend, ending] = process.argv.slice(2);
const { graph, read } = tinyModel({ layers: 1 });
const executor = await Executor.create({ backend: backend as BackendChoice });
const engine = await executor.load(graph, read, { context: 64, fallback: false });
let count = 0;
// Breaking off leaves steps under way.
for await (const _ of engine.generate([1, 2, 3])) if (++count === 3) break;
if (ending === "dispose") await executor.dispose();
console.log(engine.backend, count);
