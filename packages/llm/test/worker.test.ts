// Both ends of the worker's channel, on one thread. test/browser/worker.browser.test.ts has a real worker.
import { readFileSync } from "node:fs";
import { GpuError } from "@plumbline/executor";
import { createBirpc } from "birpc";
import { afterAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { golden } from "../../../test/support/goldens.js";
import { type Chunk, LlmError, type LoadOptions, loadModel, type Model } from "../src/index.js";
import { hostModel } from "../src/worker/host.js";
import { loadModelInWorker } from "../src/worker/index.js";
import { connectModel } from "../src/worker/proxy.js";
import { type PageSide, seal, unseal } from "../src/worker/wire.js";
import { goldenBytes } from "./checkpoint/fixtures.js";
import { TOOL_TEMPLATE } from "./tool-template.js";

const LLAMA = golden("models/llama/model.gguf");
const OPTIONS: LoadOptions = { backend: "cpu", numerics: "exact", threads: 1, onNotice() {} };
const HELLO = [{ role: "user", content: "Hello" }];
const LONG = { maxTokens: 60, ignoreEos: true };

function fakeWorker() {
  const worker = {
    stopped: false,
    crash: (_cause: Error): void => {},
    start({ onMessage, onCrash }) {
      const { port1, port2 } = new MessageChannel();
      hostModel(port2, () => {});
      port1.onmessage = ({ data }) => onMessage(data);
      worker.crash = onCrash;
      function stop() {
        worker.stopped = true;
        port1.close();
      }
      return { post: (message) => port1.postMessage(message), stop };
    },
  };
  return worker;
}

async function connect(source = LLAMA, options: LoadOptions = {}, worker = fakeWorker()): Promise<Model> {
  const model = await connectModel(async () => worker.start, source, { ...OPTIONS, ...options });
  onTestFinished(() => model.dispose());
  return model;
}

async function all<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const found: Item[] = [];
  for await (const item of items) found.push(item);
  return found;
}

test("a worker that lacks a family is followed by one that has it, and its notices are not repeated", async () => {
  const [scripts, notices]: string[][] = [[], []];
  const lacking = ({ onMessage }) => {
    let receive: (message: unknown) => void;
    const page = createBirpc<PageSide, object>(
      {
        async start(_id, { live }) {
          await page.tell(live[0].listener, ["Running on the CPU: the cpu backend was asked for."]);
          await page.lacksCode("models-llama");
          throw new Error("It lacks a family.");
        },
      },
      {
        post: (message) => onMessage(seal(message, {})),
        on(listener) {
          receive = listener;
        },
      },
    );
    return { post: (message) => receive(message), stop() {} };
  };
  const workerWith = async (code) => (scripts.push(code.join()) === 1 ? lacking : fakeWorker().start);
  await (await connectModel(workerWith, LLAMA, { ...OPTIONS, onNotice: (text) => notices.push(text) })).dispose();
  expect(scripts).toEqual(["", "models-llama"]);
  expect(notices).toEqual(["Running on the CPU: the cpu backend was asked for."]);
  await expect(connectModel(async () => lacking, LLAMA, OPTIONS)).rejects.toThrow("It lacks a family.");
});

const local = await loadModel(LLAMA, OPTIONS);
const remote = await connectModel(async () => fakeWorker().start, LLAMA, OPTIONS);
afterAll(() => Promise.all([local.dispose(), remote.dispose()]));

/** What a scenario gives or throws must be the same on each side of the boundary. */
async function expectSame(scenario: (model: Model) => Promise<unknown>): Promise<unknown> {
  const outcomeOf = (model: Model) =>
    scenario(model).catch((error) => ({ type: error.constructor, message: error.message, ...error }));
  const expected = await outcomeOf(local);
  expect(await outcomeOf(remote)).toEqual(expected);
  return expected;
}

const untimed = (result) => ({ ...result, timings: undefined, usage: { ...result.usage, cachedTokens: 0 } });

describe("a model in a worker is a Model", () => {
  test("it has every member, and the same values", () => {
    const members = Object.getOwnPropertyDescriptors(Object.getPrototypeOf(local));
    for (const [name, { get }] of Object.entries(members)) {
      if (name === "executor") expect(() => remote.executor).toThrow(/Fix: load the model with loadModel/);
      else if (get) expect(remote[name], name).toEqual(local[name]);
      else expect(remote[name], name).toBeTypeOf("function");
    }
  });

  test("it streams the same chunks, and has the same result", async () => {
    await expectSame(async (model) => {
      const answer = model.chat(HELLO, { maxTokens: 6, logprobs: 2, temperature: 1, seed: 3 });
      return [await all(answer), untimed(answer.result)];
    });
    await expectSame(async (model) => untimed(await model.generate(Int32Array.of(1, 5), { maxTokens: 3 }).collect()));
    await expectSame(async (model) => model.detokenize(await model.tokenize(HELLO)));
  });

  test.each([HELLO, "The river", [1, 5]].map((input) => ({ input })))("it prepares $input", async ({ input }) => {
    const outcome = await expectSame(async (model) => {
      const { tokens, start } = await model.prepare(input, { maxTokens: 4, temperature: 1 });
      return { tokens, text: (await start({ seed: 5 }).collect()).text };
    });
    expect(outcome).toHaveProperty("text");
  });

  test("a row of logits comes without the rest of its step", async () => {
    await expectSame((model) => all(model.logits([1, 5, 9])));
    for (const row of await all(remote.logits([1, 5, 9]))) expect(row.buffer.byteLength).toBe(row.byteLength);
  });

  test("it embeds", async () => {
    const bert = golden("models/bert/model.gguf");
    const here = await loadModel(bert, OPTIONS);
    onTestFinished(() => here.dispose());
    expect(await (await connect(bert)).embed(["a river", "the sea"])).toEqual(await here.embed(["a river", "the sea"]));
  });

  test("it reranks, through the model's template", async () => {
    const source = golden("models/qwen3_rerank");
    const { query, documents, scores } = JSON.parse(goldenBytes("qwen3_rerank/expected.json").toString());
    const reranker = await connect(source);
    expect(reranker.reranks).toBe(true);
    expect(await reranker.rerank(query, [documents[1]])).toEqual([expect.closeTo(scores[1], 2)]);
  });

  test("requests at once each get their own answer", async () => {
    await expectSame((model) =>
      Promise.all(["a", "the river", "b"].map(async (text) => (await model.generate(text, LONG).collect()).text)),
    );
  });

  test("it takes messages that a framework keeps in a Proxy", async () => {
    const messages = new Proxy([new Proxy(HELLO[0], {})], {});
    await expectSame(async (model) => (await model.chat(messages, { maxTokens: 3 }).collect()).text);
  });
});

describe("ending early", () => {
  test("a break ends the request, and frees its pages", async () => {
    const result = await expectSame(async (model) => {
      const answer = model.chat(HELLO, LONG);
      for await (const _chunk of answer) break;
      return untimed(answer.result);
    });
    expect(result).toMatchObject({ finishReason: "abort" });
    await remote.generate("a", { maxTokens: 1 }).collect();
    expect(remote.occupancy).toMatchObject({ running: 0, waiting: 0 });
  });

  test.each([0, 3])("an abort after %i chunks throws the signal's own reason", async (count) => {
    const reason = { of: "the page", uncopyable() {} };
    const controller = new AbortController();
    const answer = remote.chat(HELLO, { ...LONG, signal: controller.signal });
    const chunks: Chunk[] = [];
    if (count === 0) controller.abort(reason);
    const read = async () => {
      for await (const chunk of answer) if (chunks.push(chunk) === count) controller.abort(reason);
    };
    await expect(read()).rejects.toBe(reason);
    expect(chunks).toHaveLength(count);
    const text = chunks.map((chunk) => chunk.text).join("");
    expect(answer.result).toEqual(count === 0 ? undefined : expect.objectContaining({ finishReason: "abort", text }));
  });

  test("an abort stops a load, and ends its worker", async () => {
    const [controller, worker] = [new AbortController(), fakeWorker()];
    const loading = connect(LLAMA, { signal: controller.signal }, worker);
    controller.abort("enough");
    await expect(loading).rejects.toBe("enough");
    expect(worker.stopped).toBe(true);
  });

  test("dispose fails what is under way and what comes later, and can be repeated", async () => {
    const worker = fakeWorker();
    const model = await connect(LLAMA, {}, worker);
    const answer = model.chat(HELLO, LONG);
    await answer.next();
    await Promise.all([model.dispose(), model.dispose()]);
    expect(worker.stopped).toBe(true);
    await expect(answer.collect()).rejects.toMatchObject({ code: "disposed" });
    await expect(model.tokenize("a")).rejects.toMatchObject({ code: "disposed" });
  });

  test("a worker that dies leaves no call waiting", async () => {
    const worker = fakeWorker();
    const model = await connect(LLAMA, {}, worker);
    const waiting = [model.chat(HELLO, LONG).collect(), model.tokenize("a")];
    worker.crash(new Error("out of memory"));
    for (const call of [...waiting, model.tokenize("b")]) {
      await expect(call).rejects.toMatchObject({
        code: "worker-failed",
        message: expect.stringMatching(/out of memory/),
      });
    }
  });
});

describe("errors keep their class, code and fix", () => {
  test.each<[string, (model: Model) => Promise<unknown>]>([
    ["bad-option", (model) => model.chat(HELLO, { maxToken: 1 } as object).collect()],
    ["bad-option", (model) => model.chat(HELLO, { signal: "now" } as object).collect()],
    ["bad-prompt", (model) => model.chat([]).collect()],
    ["context-exceeded", (model) => model.generate(Array(model.contextLength + 1).fill(5)).collect()],
    ["context-exceeded", (model) => model.prepare("a river ".repeat(model.contextLength))],
    ["wrong-task", (model) => model.embed(["a"])],
    ["bad-schema", (model) => model.chat(HELLO, { schema: z.date() }).collect()],
  ])("%s", async (code, scenario) => {
    expect(await expectSame(scenario)).toMatchObject({ code });
  });

  test("of a load", async () => {
    const error = await connect("/no/such/model.gguf").catch((thrown) => thrown);
    expect(error).toBeInstanceOf(LlmError);
    expect(error).toMatchObject({ name: "LlmError", code: "model-not-found", fix: expect.any(String) });
  });

  test("within an event, and as a cause", () => {
    const cause = new GpuError("lost", "It is lost.", { cause: new LlmError("offline", "No net.", "connect.") });
    const event = unseal(structuredClone(seal({ op: "step", cause }, {}))) as { cause: GpuError };
    expect(event.cause).toBeInstanceOf(GpuError);
    expect(event.cause).toMatchObject({ message: cause.message, fault: "lost", cause: expect.any(LlmError) });
  });

  test("what no message can carry is refused, and the model goes on", async () => {
    const answer = remote.chat(HELLO, { templateVariables: { now: () => 1 } });
    await expect(answer.collect()).rejects.toMatchObject({
      code: "bad-option",
      message: expect.stringMatching(/cannot be sent/),
    });
    expect(await remote.tokenize("a")).toEqual(await local.tokenize("a"));
  });

  test("where there is no page, the fix is loadModel", async () => {
    await expect(loadModelInWorker(LLAMA)).rejects.toMatchObject({
      code: "worker-failed",
      fix: expect.stringMatching(/loadModel,/),
    });
  });
});

describe("a Zod schema", () => {
  const YES = z.enum(["yes"]);

  test("transforms the answer on the page", async () => {
    class Reply {
      constructor(readonly word: string) {}
    }
    const { object } = await remote.chat(HELLO, { schema: YES.transform((word) => new Reply(word)) }).collect();
    expect(object).toStrictEqual(new Reply("yes"));
  });

  test("checks it there", async () => {
    const schema = YES.refine(() => false, "never");
    expect(await expectSame((model) => model.chat(HELLO, { schema }).collect())).toMatchObject({
      code: "invalid-output",
    });
  });

  test("describes a tool", async () => {
    const chatTemplate = TOOL_TEMPLATE;
    const tools = [{ name: "reply", parameters: z.object({ word: YES }) }];
    const calls = await expectSame(async (model) => {
      const options = { chatTemplate, tools, toolChoice: { name: "reply" } };
      return (await model.chat(HELLO, options).collect()).toolCalls.map((call) => JSON.parse(call.arguments));
    });
    expect(calls).toEqual([{ word: "yes" }]);
  });
});

test("progress and notices reach the page, in order, before the load ends", async () => {
  const heard = async (load: (options: LoadOptions) => Promise<Model>) => {
    const listener = vi.fn();
    const model = await load({ ...OPTIONS, onProgress: listener, onNotice: listener });
    // The tensors between may be read in any order.
    const calls = [listener.mock.calls[0], listener.mock.calls.length, listener.mock.lastCall];
    await model.dispose();
    return calls;
  };
  const expected = await heard((options) => loadModel(LLAMA, options));
  expect(expected).toContainEqual([expect.objectContaining({ phase: "load" })]);
  expect(await heard((options) => connect(LLAMA, options))).toEqual(expected);
});

test("a request's adapter crosses to the worker, as a name or as a Blob", async () => {
  const path = golden("models/llama-lora/adapter.gguf");
  const model = await connect(LLAMA, { adapters: { tuned: path } });
  const choices = [undefined, "tuned", new Blob([readFileSync(path)])];
  const [plain, named, given] = await Promise.all(choices.map((lora) => all(model.logits([5, 6], { lora }))));
  expect(given).toEqual(named);
  expect(named).not.toEqual(plain);
});
