import { expect, test } from "vitest";
import { problemsOf } from "../scripts/layer-rules.mjs";

function check(...chains: string[]): string[] {
  return problemsOf(
    chains.map((chain) => {
      const [from, to, specifier = "./x.js"] = chain.split(" ");
      return { from: `packages/${from}`, to: `packages/${to}`, specifier };
    }),
  );
}

test("imports that go down are accepted", () => {
  expect(
    check(
      "llm/src/chat/a.ts llm/src/generation/b.ts",
      "llm/src/chat/a.ts ir/src/index.ts @plumbline/ir",
      "ir/src/top.ts ir/src/parts/a.ts",
      "ir/src/parts/a.ts ir/src/bottom.ts",
    ),
  ).toEqual([]);
});

test.each([
  [["ir/src/a.ts ir/src/b.ts", "ir/src/b.ts ir/src/c.ts", "ir/src/c.ts ir/src/a.ts"], /^A circle/],
  [["ir/src/x/a.ts ir/src/y/a.ts", "ir/src/y/b.ts ir/src/x/b.ts"], /^A circle/],
  [["executor/src/cpu/a.ts executor/src/gpu/a.ts"], /gpu is not below cpu/],
  [["codecs/src/a.ts ir/src/index.ts @plumbline/ir"], /ir is not below codecs/],
  [["executor/src/loose.ts executor/src/base/a.ts"], /loose.ts has no layer/],
  [["llm/src/chat/a.ts ir/src/graph/graph.ts"], /not through a public entry/],
])("%j is one problem", (chains, problem) => {
  expect(check(...chains)).toEqual([expect.stringMatching(problem)]);
});
