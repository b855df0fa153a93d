import { describe, expect, it } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { node } from "./plumb.js";

/** Raise it to hunt for a crash at exit that comes only now and then. */
const REPEATS = Number(process.env.PLUMBLINE_EXIT_REPEATS ?? 1);

const ENDINGS = { "with dispose": "await model.dispose();", "without dispose": "" };

/** The timer keeps nothing alive: it fires only if something else does. */
function script(backend: string, ending: string): string {
  return `
    import { loadModel } from "@plumbline/llm";
    const model = await loadModel(${JSON.stringify(golden("models/qwen2"))}, { backend: "${backend}", threads: 2 });
    let count = 0;
    for await (const _ of model.generate("Hello", { maxTokens: 3, ignoreEos: true })) count++;
    console.log(model.backend, count);
    ${ending}
    setTimeout(() => process.exit(9), 5000).unref();`;
}

function exitsByItself(backend: string): void {
  it.each(Object.entries(ENDINGS))(
    `exits by itself on ${backend}, %s`,
    { repeats: REPEATS - 1 },
    async (_name, ending) => {
      const outcome = await node(["--input-type=module", "--eval", script(backend, ending)]);
      expect(outcome).toMatchObject({ status: 0, stdout: `${backend} 3\n` });
    },
  );
}

describe("a script that uses the built library", () => {
  exitsByItself("reference");
  exitsByItself("cpu");
});

describeGpu("a script that uses the built library and a GPU", () => {
  exitsByItself("gpu");
});
