// The states of the live examples that a software adapter and the toy model cannot bring about in a browser.
import { describe, expect, test } from "vitest";
import { endingOf, fallbackOf, messagesOf } from "../live/chat/turn.js";
import { verdictOf } from "../live/check/verdict.js";
import { changesOf, describeChanges } from "../live/plan/changes.js";

describe("the check's verdict on a real GPU", () => {
  const gpu = { adapter: { name: "Acme 9", software: false } };
  const verdict = (tally: object, backend = "gpu") =>
    verdictOf({ stage: "done", gpu, backend, total: 10, report: { cases: [], failed: 0, unsupported: 0, ...tally } });

  test.each([
    [{ passed: 10 }, "Your GPU gave the right results in all 10 cases.", "good"],
    [{ passed: 7, failed: 3 }, "Your GPU failed 3 of 10 cases.", "bad"],
    [{ passed: 0, unsupported: 10 }, "Your GPU could run none of the cases.", undefined],
  ])("%o", (tally, sentence, tone) => {
    expect(verdict(tally)).toEqual({ sentence, tone, detail: expect.stringContaining("Acme 9") });
  });

  test("counts unsupported cases apart, and does not credit the GPU with the CPU's", () => {
    expect(verdict({ passed: 9, unsupported: 1 }).detail).toContain("no kernel for 1 other case.");
    expect(verdict({ passed: 10 }, "cpu").sentence).toMatch(/^No GPU was checked/);
  });
});

describe("a turn of the chat", () => {
  const turn = { question: "Why?", answer: "Because" };

  test("says when it is not whole", () => {
    expect(endingOf({ ...turn, ending: "whole" })).toBeUndefined();
    expect(endingOf({ ...turn, ending: "token-limit" })).toMatch(/^Cut off.*400 tokens/);
  });

  test("claims a move to the CPU only if there was one, and blames the reader only for their own", () => {
    expect(fallbackOf({ ...turn, ending: "whole", destroyedAt: 3 })).toMatch(/^The GPU had already computed/);
    expect(fallbackOf({ ...turn, fallback: "It hung." })).toBe("The model moved from the GPU to the CPU. It hung.");
  });

  test("is not shown to the model if it got no answer", () => {
    const messages = messagesOf([{ question: "Lost?", answer: "" }, turn], { question: "And?" });
    expect(messages.map(({ content }) => content)).toEqual(["Why?", "Because", "And?"]);
  });
});

test("a plan's changes are its kernels, fusions, pipelines and nodes", () => {
  const group = (kernel: string, names: string, step = "f32") => ({
    kernel,
    nodes: [...names].map((name) => ({ name, inputs: [], steps: [step] })),
  });
  const before = [group("gemv", "ab"), group("add", "c"), group("norm", "d"), group("quant", "e")];
  expect(describeChanges(changesOf(before, before))).toBe("nothing changed");
  const changes = changesOf(before, [
    group("tile", "a"),
    group("add", "bc"),
    group("norm", "d", "f16"),
    group("x", "f"),
  ]);
  expect(changes).toEqual({
    kernels: new Map([
      ["a", "gemv"],
      ["b", "gemv, add"],
    ]),
    fusions: new Map([
      ["a", "no longer fused"],
      ["b", "fused differently"],
    ]),
    steps: new Map([["d", ["f16"]]]),
    added: new Set("f"),
    removed: ["e"],
  });
});
