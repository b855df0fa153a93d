import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import type { LoadOptions } from "@plumbline/llm";
import fc from "fast-check";
import OpenAI from "openai";
import { expect, onTestFinished, test } from "vitest";
import { hasGpu } from "../../../../test/support/gpu.js";
import { wrapGpu } from "../../../executor/test/support/wrap-gpu.js";
import { expectIdle, metric, served, serving, user } from "./rig.js";

const REQUESTS = 2000;
const CLIENTS = 16;
const LOSS_AT = 40;
/** By then the CPU has taken over, and every code path has been compiled. */
const WARM_AT = 800;
const MAX_GROWTH = 4 * 2 ** 20;
const TOKENS = 6;

const PROMPTS = Array.from({ length: 24 }, (_, index) => `${"Once upon a time ".repeat(index % 4)}${index * 37} is`);
const KINDS = ["chat", "stream", "completion", "embedding", "abort", "break", "refused"] as const;

setFlagsFromString("--expose-gc");
const collectGarbage: () => void = runInNewContext("gc");

async function liveBytes(): Promise<number> {
  // Finalizers run between collections, and release more.
  for (let pass = 0; pass < 3; pass++) {
    collectGarbage();
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}

/** A GPU that can be unplugged, and then stays so. */
async function unpluggable(): Promise<{ options: LoadOptions; unplug(): void }> {
  if (!hasGpu) return { options: {}, unplug() {} };
  const devices: GPUDevice[] = [];
  const gpu = await wrapGpu((device) => void devices.push(device));
  const requestAdapter: GPU["requestAdapter"] = async (wanted) =>
    devices.length > 0 ? null : gpu.requestAdapter(wanted);
  return {
    options: { backend: "gpu", gpu: { requestAdapter } as GPU, check: false },
    unplug: () => devices[0].destroy(),
  };
}

const loss = hasGpu ? "and a lost device" : "(no WebGPU adapter to lose)";

test(`${REQUESTS} mixed requests with aborts ${loss}: none lost or crossed`, { timeout: 600_000 }, async () => {
  const { options, unplug } = await unpluggable();
  const models = await Promise.all([served("chat", "llama", options), served("bert", "bert"), served("solo", "llama")]);
  onTestFinished(async () => void (await Promise.all(models.map(({ model }) => model.dispose()))));
  const [chat, bert, { model: solo }] = models;
  const server = await serving([chat, bert]);
  const { client } = server;

  const expected = new Map<string, { chat: string; plain: string; vector: Float32Array }>();
  for (const prompt of PROMPTS) {
    expected.set(prompt, {
      chat: (await solo.chat(user(prompt), { maxTokens: TOKENS }).collect()).text,
      plain: (await solo.generate(prompt, { maxTokens: TOKENS }).collect()).text,
      vector: (await bert.model.embed([prompt]))[0],
    });
  }
  expect(new Set([...expected.values()].map((each) => each.chat)).size).toBeGreaterThan(PROMPTS.length / 2);

  async function perform(kind: (typeof KINDS)[number], prompt: string): Promise<void> {
    const right = expected.get(prompt);
    const greedy = { model: "chat", temperature: 0, max_tokens: TOKENS };
    const request = { ...greedy, messages: user(prompt) };
    const endless = { ...request, max_tokens: 400, ignore_eos: true };
    if (kind === "chat") {
      expect((await client.chat.completions.create(request)).choices[0].message.content).toBe(right?.chat);
    } else if (kind === "stream") {
      expect((await client.chat.completions.stream(request).finalMessage()).content ?? "").toBe(right?.chat);
    } else if (kind === "completion") {
      expect((await client.completions.create({ ...greedy, prompt })).choices[0].text).toBe(right?.plain);
    } else if (kind === "embedding") {
      const { data } = await client.embeddings.create({ model: "bert", input: prompt });
      expect(data[0].embedding).toEqual(Array.from(right?.vector ?? [], (value) => expect.closeTo(value, 4)));
    } else if (kind === "abort") {
      const aborted = client.chat.completions.create(endless, { signal: AbortSignal.timeout(prompt.length % 8) });
      await expect(aborted).rejects.toBeInstanceOf(OpenAI.APIUserAbortError);
    } else if (kind === "break") {
      for await (const event of await client.chat.completions.create({ ...endless, stream: true })) {
        if (event.choices[0].delta.content) break;
      }
    } else {
      await expect(client.completions.create({ ...greedy, prompt: Array(600).fill(1) })).rejects.toMatchObject({
        status: 400,
      });
    }
  }

  const plan = fc.sample(fc.tuple(fc.constantFrom(...KINDS), fc.constantFrom(...PROMPTS)), REQUESTS);
  let next = 0;
  async function runUntil(end: number): Promise<number> {
    const work = async (): Promise<void> => {
      while (next < end) {
        if (next === LOSS_AT) unplug();
        await perform(...plan[next++]);
      }
    };
    await Promise.all(Array.from({ length: CLIENTS }, work));
    await expectIdle(server);
    return liveBytes();
  }

  expect(chat.model.backend).toBe(hasGpu ? "gpu" : "cpu");
  const warm = await runUntil(WARM_AT);
  const growth = (await runUntil(REQUESTS)) - warm;
  expect(growth).toBeLessThan(MAX_GROWTH);
  expect(await metric(server, "fallbacks_total")).toBe(hasGpu ? 1 : 0);
  expect(await metric(server, 'backend{model="chat",backend="cpu"}')).toBe(1);
});
