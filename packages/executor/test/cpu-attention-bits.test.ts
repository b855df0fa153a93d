import { expect, onTestFinished, test } from "vitest";
import { Executor } from "../src/index.js";
import { drain } from "./support/rig.js";
import { whereBitsDiffer } from "./support/same-bits.js";
import { randomTokens, tinyModel } from "./support/tiny-model.js";

async function loadWith(window: number, threads = 2) {
  const { graph, read } = tinyModel({ format: "q4_1", heads: 2, kvHeads: 1, windows: [window, window] });
  const executor = await Executor.create({ backend: "cpu", onNotice() {} });
  onTestFinished(() => executor.dispose());
  return executor.load(graph, read, { context: 4700, cacheTokens: 16_384, threads });
}

// Around the first edge between parts of the keys, and the one after which parts grow.
test.each([
  [0, [5, 254, 600, 4094, 4606]],
  [40, [254, 292, 600]],
  [300, [254, 553, 600]],
])(
  "on the CPU, logits with a window of %i are the same bits alone, in a crowd and with drafts",
  async (window, lengths) => {
    expect(await whereBitsDiffer(await loadWith(window), lengths, 8)).toEqual([]);
  },
);

test("on the CPU, a long answer leaves the logits that it gives as a prompt, on any number of threads", async () => {
  const lastLogits = async (engine, prompt, maxTokens) => {
    const rows = [];
    const adjust = (each) => void rows.push(each.slice());
    const { tokens } = await drain(engine.generate(prompt, { maxTokens, adjust, speculate: false }));
    return { text: [...prompt, ...tokens.slice(0, -1)], logits: rows.at(-1) };
  };
  const decoded = await lastLogits(await loadWith(0, 3), randomTokens(500), 30);
  expect((await lastLogits(await loadWith(0, 1), decoded.text, 1)).logits).toEqual(decoded.logits);
});
