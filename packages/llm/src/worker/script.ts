import { CODE } from "./generated/pieces.js";
import { scriptNotFetched } from "./wire.js";

/** The worker's script, with the named code that only some models need: see scripts/model-worker.mjs. */
export async function workerScript(code: readonly string[]): Promise<string> {
  const [main, ...more] = await Promise.all([import("./generated/main.js"), ...code.map((name) => CODE[name]())]).catch(
    (cause) => Promise.reject(scriptNotFetched(cause)),
  );
  // Integer keys are listed in ascending order, and a module that two families share is listed once.
  const added = Object.values(Object.assign({}, ...more.map(({ modules }) => modules)));
  return `"use strict";(()=>{${[...main.modules, ...added].join("")}})();`;
}
