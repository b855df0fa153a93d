import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { expectRefusal, plumb, scratch } from "../plumb.js";
import { startReplica } from "./replica.js";
import { all, clientOf, send, user } from "./rig.js";

const LLAMA = golden("models/llama/model.gguf");

test("serves several models by name, under its flags, and drains on SIGTERM", async () => {
  const template = join(scratch, "template.jinja");
  writeFileSync(
    template,
    "\uFEFF{{ raise_exception(word ~ enable_thinking) if messages[0].content == 'tell' else 'Hi' }}\r\n",
  );
  const server = await startReplica([
    ...["-m", `chat=${LLAMA}`, "-m", golden("models/bert"), "--embed", LLAMA, "--context", "512"],
    ...["--api-key", "secret", "--cors", "http://App.test/", "--no-thinking"],
    ...["--chat-template", template, "--template-variables", '{"word": "thinking is "}'],
  ]);
  expect(server.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/v1$/);
  expect(server.models).toEqual(["chat", "bert", "model"]);
  const client = clientOf(server.url, "secret");
  for (const model of ["bert", "model"])
    expect((await client.embeddings.create({ model, input: "a" })).data).toHaveLength(1);
  await expect(client.chat.completions.create({ model: "chat", messages: user("tell") })).rejects.toThrow(
    /thinking is false/i,
  );
  const fromPage = await send(server, "/v1/models", { headers: { origin: "http://app.test" } });
  expect(fromPage).toMatchObject({ status: 401, headers: { "access-control-allow-origin": "http://app.test" } });

  const request = { model: "chat", messages: user("Hello"), max_tokens: 400, ignore_eos: true };
  const stream = await client.chat.completions.create({
    ...request,
    stream: true,
    stream_options: { include_usage: true },
  });
  server.child.kill("SIGTERM");
  expect((await all(stream)).at(-1)?.usage?.completion_tokens).toBe(400);
  expect(await server.exit).toBe(0);
});

test("serves each named adapter as a model, and lets no request name a path", async () => {
  const lora = golden("models/llama-lora");
  const servers = await Promise.all([`tuned=${lora}`, lora].map((flag) => startReplica(["-m", LLAMA, "--lora", flag])));
  const [named, own] = servers.map(({ url }) => clientOf(url).completions);
  const request = { prompt: [5, 6, 7], max_tokens: 4, temperature: 0, echo: true, logprobs: 0 };
  const [plain, tuned, expected] = await Promise.all([
    named.create({ ...request, model: "model" }),
    named.create({ ...request, model: "tuned" }),
    own.create({ ...request, model: "model" }),
  ]);
  expect(servers[0].models).toEqual(["model", "tuned"]);
  expect(tuned.choices).toEqual(expected.choices);
  expect(tuned.choices[0].text).not.toBe(plain.choices[0].text);
  await expect(named.create({ ...request, model: lora })).rejects.toMatchObject({ status: 404 });
  await expect(named.create({ ...request, model: "model", ...{ lora } })).rejects.toMatchObject({ status: 400 });
});

test("says what is wrong with its flags", async () => {
  const { url } = await startReplica(["-m", LLAMA]);
  const serve = (...args: string[]): ReturnType<typeof plumb> =>
    plumb(["serve", "--backend", "cpu", "-m", LLAMA, ...args]);
  expectRefusal(await serve("--port", new URL(url).port), /Could not listen .*EADDRINUSE/);
  expectRefusal(await serve("-m", golden("models/qwen3/model.gguf")), /Two models are named "model"/);
  expectRefusal(await serve("--api-key", ""), /--api-key/);
  expectRefusal(await serve("--cors", "app.test"), /expected an origin/);
});
