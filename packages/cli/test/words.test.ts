import { join } from "node:path";
import { PlumblineError } from "@plumbline/vocab";
import { beforeEach, describe, expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { isolate } from "../../llm/test/checkpoint/fixtures.js";
import { ollamaManifest, pullAsOllama } from "../../llm/test/hub/other-clients.js";
import { describeError, useFlagsOf } from "../src/errors.js";
import { takeModel } from "../src/model-argument.js";
import { program } from "../src/program.js";

describe("the first word after run", () => {
  beforeEach(() => {
    const store = join(isolate(), "ollama");
    pullAsOllama(
      store,
      "manifests/registry.ollama.ai/library/mistral/latest",
      ollamaManifest(store, { model: "GGUF" }),
    );
  });

  test.each([
    golden("models/llama"),
    golden("models/llama/model.gguf"),
    "absent.gguf",
    "./absent",
    "/models/absent",
    "Qwen/Qwen3-0.6B",
    "hf.co/owner/repo:Q4_K_M",
    "owner/repo@v1+q8_0",
    "https://example.org/model",
    "mistral:latest",
    "mistral+q4_0",
  ])("is the model if it is %s", async (model) => {
    expect(await takeModel([model])).toEqual({ model, words: [] });
    expect(await takeModel([model, "why", "not"])).toEqual({ model, words: ["why", "not"] });
  });

  test("may be a cached model's short name", async () => {
    expect(await takeModel(["Mistral", "Why not?"])).toEqual({ model: "mistral:latest", words: ["Why not?"] });
  });

  test.each([
    [[]],
    [["hi"]],
    [["What is TCP/IP?"]],
    [["what", "is", "TCP/IP"]],
    [["1/2", "plus", "1/3"]],
    [["H2O", "is", "what"]],
    [["Translate:", "bonjour"]],
    [["Translate:", "good morning"]],
    [["packages", "are", "what"]],
    [["llamas", "eat", "what"]],
    [["-"]],
  ])("is part of the question in %j", async (words) => {
    expect(await takeModel(words)).toEqual({ words });
  });

  test.each([
    [["llama3.2"]],
    [["llama3.2", "hi"]],
    [["gpt-oss"]],
    [["mixtral", "hi"]],
    [["gemma", "Why is the sky blue?"]],
    [["mistral:7b", "why", "not"]],
  ])("is refused in %j, where it looks like a model and is none", async (words) => {
    await expect(takeModel(words)).rejects.toThrow(/no such file or cached model/);
  });
});

test.each([
  ["run", "topP is 2.", "change topP, or leave it out.", "--top-p is 2. Fix: change --top-p, or leave it out."],
  ["run", "seed is -1.", "change seed, or leave it out.", "--seed is -1. Fix: change --seed, or leave it out."],
  ["run", "Too long.", 'pass `overflow: "drop-oldest"`.', "Too long. Fix: pass --overflow drop-oldest."],
  ["run", '"topP" is a key.', "use `generate`.", '"topP" is a key. Fix: use --raw.'],
  ["run", "The context is short.", "raise `context`.", "The context is short. Fix: raise --context."],
  ["run", "It is refused.", "set `strict: false`.", "It is refused. Fix: set --no-strict."],
  ["serve", "It cannot embed.", "load it with `embedding: true`.", "It cannot embed. Fix: load it with --embed."],
  ["quantize", "maxBytes is 0.", "run `git lfs pull`.", "--size is 0. Fix: run `git lfs pull`."],
])("an error of %s names its flags: %s", (name, problem, fix, expected) => {
  useFlagsOf(program().commands.find((command) => command.name() === name) ?? expect.unreachable());
  expect(describeError(new PlumblineError("bad-option", problem, fix))).toBe(expected);
});
