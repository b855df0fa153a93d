import { once } from "node:events";
import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { type Generation, loadModel } from "@plumbline/llm";
import { afterAll, describe, expect, it } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { printable } from "../src/terminal.js";
import { expectRefusal, node, PLUMB, plumb, scratch, startNode } from "./plumb.js";

const SOURCE = golden("models/qwen2");
const RUN = ["run", "-m", SOURCE, "--backend", "reference", "--temperature", "2", "--seed", "3", "--ignore-eos"];
const SHORT = [...RUN, "--max-tokens", "8"];
const options = { temperature: 2, seed: 3, ignoreEos: true, maxTokens: 8 };

const model = await loadModel(SOURCE, { backend: "reference", onNotice: () => {} });
afterAll(() => model.dispose());

async function lineOf(stream: Generation): Promise<string> {
  let answer = "";
  for await (const chunk of stream) answer += chunk.text;
  return answer.endsWith("\n") ? answer : `${answer}\n`;
}

/** Runs plumb with one of its standard streams passing for a terminal. */
function asTerminal(stream: "stdin" | "stdout", args: string[]): string[] {
  return ["--import", `data:text/javascript,process.${stream}.isTTY = true`, PLUMB, ...args];
}

function saved(name: string, contents: string): string {
  writeFileSync(join(scratch, name), contents);
  return join(scratch, name);
}

describe("plumb run", () => {
  it("streams the chat's answer to stdout, and its figures to stderr", async () => {
    const { status, stdout, stderr } = await plumb([...SHORT, "--system", "Be brief.", "the", "river"]);
    const messages = [
      { role: "system", content: "Be brief." },
      { role: "user", content: "the river" },
    ];
    expect({ status, stdout }).toEqual({ status: 0, stdout: await lineOf(model.chat(messages, options)) });
    expect(stderr).toMatch(/\[reference: 8 tokens, [\d,.]+ tokens\/s; .*\]\n$/);
  });

  it("reads a piped prompt as a clean one, whatever its BOM and line endings", async () => {
    const { stdout, stderr } = await plumb([...SHORT, "--raw"], "\uFEFFthe\r\nriver\r");
    expect(stdout).toBe(await lineOf(model.generate("the\nriver", options)));
    expect(stderr).toContain(`prompt of ${(await model.tokenize("the\nriver")).length} `);
  });

  it("takes a model as its first word, says so, and puts piped text before the question", async () => {
    const { stdout, stderr } = await plumb(["run", SOURCE, ...SHORT.slice(3), "What is the word?"], "It is PELICAN.\n");
    const messages = [{ role: "user", content: "It is PELICAN.\n\nWhat is the word?" }];
    expect(stdout).toBe(await lineOf(model.chat(messages, options)));
    expect(stderr).toContain(`Answering with ${SOURCE}.`);
    expect(stderr).toContain(`prompt of ${(await model.tokenize(messages)).length} `);
  });

  it("samples as the model recommends where no flag says otherwise, and is silent under --quiet", async () => {
    const folder = join(scratch, "recommending");
    cpSync(SOURCE, folder, { recursive: true });
    writeFileSync(join(folder, "generation_config.json"), '{"do_sample": true, "temperature": 50, "top_k": 2}');
    const flags = ["--backend", "reference", "--seed", "3", "--max-tokens", "8", "--ignore-eos", "--top-k", "40"];
    const expected = await lineOf(model.generate("a", { ...options, temperature: 50, topK: 40 }));
    expect(await plumb(["run", folder, "a", "--raw", "-q", ...flags])).toEqual({
      status: 0,
      stdout: expected,
      stderr: "",
    });
    expect(expected).not.toBe(await lineOf(model.generate("a", { ...options, temperature: 0 })));
  });

  it("says that a full context cut the answer, even under --quiet", async () => {
    const { stderr } = await plumb([...RUN, "--raw", "-q", "--context", "4", "a"]);
    expect(stderr).toMatch(/cut off, since the context of 4 tokens is full/);
  });

  it("chats on a terminal, with the earlier turns until /clear, and past a turn that is too long", async () => {
    const lines = ["one", "two", "x".repeat(600), "/clear", "one"];
    const { status, stdout, stderr } = await node(asTerminal("stdin", SHORT), `${lines.join("\n")}\n`);
    const one = { role: "user", content: "one" };
    const first = model.chat([one], options);
    const opening = await lineOf(first);
    const turns = [one, { role: "assistant", content: first.result?.text ?? "" }, { role: "user", content: "two" }];
    expect({ status, stdout }).toEqual({
      status: 0,
      stdout: opening + (await lineOf(model.chat(turns, options))) + opening,
    });
    expect(stderr).toContain(`prompt of ${(await model.tokenize(turns)).length} `);
    expect(stderr).toContain("512");
  });

  it("shows a terminal the model's control characters, in place of sending them", async () => {
    const answer = await lineOf(model.generate("a", { ...options, maxTokens: 60 }));
    const { stdout } = await node(asTerminal("stdout", [...RUN, "--max-tokens", "60", "--raw", "a"]));
    expect(printable(answer)).not.toBe(answer);
    expect(stdout).toBe(printable(answer));
    expect(printable("\x1b]52;c;x\x07\x9b2J\ra\tb\n")).toBe("␛]52;c;x␇\uFFFD2Ja\tb\n");
  });

  it("answers within a schema, however its file was saved", async () => {
    const schema = saved("schema.json", '\uFEFF{\r\n"enum": ["yes", "no"]\r\n}\r\n');
    const { status, stdout } = await plumb([...RUN, "--kv", "f32", "--schema", schema, "a"]);
    expect(status).toBe(0);
    expect(["yes", "no"]).toContain(JSON.parse(stdout));
  });

  it("prints a tool call as a line of JSON", async () => {
    const tools = saved("tools.json", '[{"type": "function", "function": {"name": "clock"}}]');
    const { stdout } = await plumb([...RUN, "--tools", tools, "--tool-choice", "clock", "a"]);
    expect(stdout).toBe('{"name":"clock","arguments":{}}\n');
  });

  it("sends reasoning to stderr, unless thinking is off", async () => {
    const thinker = [...SHORT, "--chat-template", saved("thinker.jinja", "<think>"), "a"];
    const { reasoning } = await model
      .chat([{ role: "user", content: "a" }], { ...options, chatTemplate: "<think>" })
      .collect();
    expect(await plumb(thinker)).toMatchObject({ stdout: "", stderr: expect.stringContaining(`\n${reasoning}\n[`) });
    expect((await plumb([...thinker, "--no-thinking"])).stdout).not.toBe("");
  });

  it("leaves quietly when its reader does", async () => {
    const child = startNode([PLUMB, ...RUN, "--raw", "a"]);
    child.stdin.end();
    child.stdout.destroy();
    const [stderr, [status]] = await Promise.all([text(child.stderr), once(child, "close")]);
    expect(status).toBe(0);
    expect(stderr).not.toMatch(/EPIPE|error/i);
  });

  it.each([
    [["--top-p", "2", "a"], "", /--top-p is 2; expected a number from 0 to 1. Fix: change --top-p,/],
    [["--max-tokens", "many", "a"], "", /--max-tokens.*'many'/],
    [["--raw", "--system", "x", "a"], "", /--raw.*--system/],
    [["--chat-template", "absent.jinja", "a"], "", /absent\.jinja/],
    [["--schema", "-", "a"], "{type: 1}", /is not JSON/],
    [["--schema", "-", "a"], '{"type": "text"}', /bad-schema/],
    [["--tools", "-", "a"], '[{"name": 1}]', /name/],
    [[], " \n", /prompt is empty/],
    [[], Uint8Array.of(0xff, 0xfe, 0x61, 0), /stdin.*utf-8/i],
  ])("refuses %j", async (args, stdin, cause) => {
    expectRefusal(await plumb([...RUN, ...args], stdin), cause);
  });
});
