import { once } from "node:events";
import {
  cpSync,
  existsSync,
  linkSync,
  lstatSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { FileServer } from "../../llm/test/checkpoint/servers.js";
import { expectRefusal, PLUMB, plumb, scratch, shell, startNode } from "./plumb.js";

const LLAMA = golden("models/llama/model.gguf");
const RUN = `run -m "${LLAMA}" --backend reference --max-tokens 2`;
const EMBED = `embed -m "${golden("models/bert")}" --backend cpu --threads 1`;
const LOGITS = "logits --backend reference --tokens 1,2";
const isLinux = process.platform === "linux";

function copyOf(model: string, name: string): string {
  cpSync(golden(`models/${model}`), join(scratch, name), { recursive: true });
  return join(scratch, name);
}

describe("text on stdin", () => {
  const promptLength = ({ stderr }: { stderr: string }): number => Number(stderr.match(/prompt of (\d+)/)?.[1]);

  test("is in the prompt from a file, and from a slow pipe that - waits for", async () => {
    writeFileSync(join(scratch, "notes.txt"), "The word is PELICAN.\n");
    const whole = promptLength(await shell(`plumb ${RUN} $'The word is PELICAN.\\n\\nWhich?'`));
    expect(promptLength(await shell(`plumb ${RUN} 'Which?' < notes.txt`))).toBe(whole);
    expect(promptLength(await shell(`(sleep 7; cat notes.txt) | plumb ${RUN} 'Which?' -`))).toBe(whole);
  });

  test("is embedded after the arguments, and refused beside --tokens", async () => {
    const both = await shell(`printf 'b\\nc\\n' | plumb ${EMBED} a`);
    expect(both.stdout).toBe((await shell(`plumb ${EMBED} a b c`)).stdout);
    expect(both.stdout.trim().split("\n")).toHaveLength(3);
    expectRefusal(await shell(`echo a | plumb ${EMBED} --tokens 2,3`), /both texts and --tokens/);
  });

  test("that cannot be read, as under nohup, is none", async () => {
    expect(await shell(`plumb -q ${RUN} a 0> /dev/null`)).toMatchObject({ status: 0, stderr: "" });
  });

  test("that never comes does not hang the command", async () => {
    const child = startNode([PLUMB, "run", "-m", LLAMA, "--backend", "reference", "--max-tokens", "2", "-q", "a"]);
    const [stderr, [status]] = await Promise.all([text(child.stderr), once(child, "exit")]);
    expect({ status, stderr }).toEqual({
      status: 0,
      stderr: expect.stringMatching(/^stdin is open, but sent nothing/),
    });
  });

  test("that comes too late is an error", async () => {
    // The model's server holds the command up until the text has been sent.
    const server = await FileServer.start({});
    server.faults = Array(9).fill(() => child.stdin.write("late"));
    const child = startNode([PLUMB, "run", `${server.url}/model.gguf`, "a"]);
    const [stderr, [status]] = await Promise.all([text(child.stderr), once(child, "exit")]);
    expect({ status, stderr }).toEqual({ status: 2, stderr: expect.stringContaining("too late to be used") });
  });
});

test.each(["inspect", "quantize --dry-run", "pull"])(
  "%s refuses two models, where one would be dropped",
  async (command) => {
    expectRefusal(await shell(`plumb ${command} a.gguf -m b.gguf`), /two models/);
  },
);

describe("an output that is an input is refused", () => {
  const bytesUnder = (folder: string): Buffer[] => readdirSync(folder).map((name) => readFileSync(join(folder, name)));

  test("for each of a model's files, by any name", async () => {
    const folder = copyOf("llama", "llama");
    symlinkSync(join(folder, "model.safetensors"), join(scratch, "symbolic"));
    linkSync(join(folder, "model.safetensors"), join(scratch, "hard"));
    const before = Buffer.concat(bytesUnder(folder));
    for (const line of [
      `cd llama; plumb ${LOGITS} -m . --out model.safetensors`,
      `plumb ${LOGITS} -m llama --out llama/../llama/config.json`,
      `plumb ${LOGITS} -m llama --out symbolic`,
      `plumb ${LOGITS} -m llama --out hard`,
      "plumb conform --backend cpu -m llama --html llama/tokenizer.json",
      "plumb quantize llama --out symbolic",
      "plumb quantize llama/model.gguf --out llama/model.gguf",
    ]) {
      expectRefusal(await shell(line), /model being read/);
    }
    expect(Buffer.concat(bytesUnder(folder)).equals(before)).toBe(true);
  });

  test("for a shard that was not named, and a download", async () => {
    const shards = readdirSync(copyOf("llama-split", "split")).filter((name) => name.endsWith(".gguf"));
    expectRefusal(await shell(`plumb ${LOGITS} -m split/${shards[0]} --out split/${shards[1]}`), /model being read/);
    const url = `${(await FileServer.start({ "m.gguf": readFileSync(LLAMA) })).url}/m.gguf`;
    await plumb(["pull", url]);
    expectRefusal(await shell(`plumb quantize ${url} --out v1/downloads/*/*`), /model being read/);
  });

  test.each([
    [`quantize "${LLAMA}" --calibrate text --out text`, /an input of this command/],
    [`quantize "${LLAMA}" --calibrate - --out text < text`, /an input of this command/],
    ["conform --replay text --report ./text", /an input of this command/],
    ["conform --report new --html ./new", /--report too/],
  ])("in %s", async (line, cause) => {
    expectRefusal(await shell(`echo precious > text; plumb ${line}`), cause);
    expect(readFileSync(join(scratch, "text"), "utf8")).toBe("precious\n");
  });

  test("while an earlier result is replaced, and a pipe is written into", async () => {
    const logits = `plumb -q ${LOGITS} -m "${LLAMA}" --out`;
    const line = `echo old > out; mkfifo pipe; cat pipe > piped & ${logits} pipe && ${logits} out && wait && cmp out piped`;
    expect(await shell(line)).toMatchObject({ status: 0 });
    expect(lstatSync(join(scratch, "pipe")).isFIFO()).toBe(true);
  });
});

describe.skipIf(!isLinux)("on Linux, where there is a /dev/full and ulimit is enforced", () => {
  test.each([
    `${RUN} a`,
    `${EMBED} a`,
    `inspect "${LLAMA}"`,
    "list --json",
    `serve -m "${LLAMA}" --backend reference --port 0 --json`,
    "--help",
    "--version",
  ])("a full stdout fails %s with a message", async (line) => {
    expectRefusal(await shell(`plumb ${line} > /dev/full`), /cannot-write.*stdout.*ENOSPC/);
  });

  test("so does a file that stops growing part-way", async () => {
    expectRefusal(await shell(`ulimit -f 4; seq 200 | plumb ${EMBED} > vectors`), /stdout.*cut short/);
    expectRefusal(await shell(`ulimit -f 1; plumb ${LOGITS} -m "${LLAMA}" --out cut`), /Could not write cut/);
    expect(readdirSync(scratch).filter((name) => name.startsWith("cut"))).toEqual([]);
  });

  test("a full stderr costs no result, and a closed pipe no report", async () => {
    expect(await shell(`plumb ${RUN} a 2> /dev/full`)).toMatchObject({ status: 0, stdout: expect.stringMatching(/./) });
    const conform = 'conform -q --backend reference --filter "rms_norm:width=45;rows=1;fill=normal" --report report';
    expect(await shell(`set -o pipefail; plumb ${conform} | true`)).toEqual({ status: 0, stdout: "", stderr: "" });
    expect(existsSync(join(scratch, "report"))).toBe(true);
  });

  test.each(["run", "quantize", "pull"])("too little address space for %s is named", async (command) => {
    const { url } = await FileServer.start({ "m.gguf": readFileSync(LLAMA) });
    const rest = { run: `"${LLAMA}" a`, quantize: `"${LLAMA}" --out q.gguf`, pull: `${url}/m.gguf` }[command];
    expectRefusal(
      await shell(`ulimit -v 8000000; plumb ${command} ${rest}`),
      /out-of-memory.*address space.*ulimit -v/,
    );
  });

  test("and the flag that the message names gets past it", async () => {
    const line = `ulimit -v 8000000; NODE_OPTIONS=--disable-wasm-trap-handler plumb run "${LLAMA}" a --max-tokens 1 --backend cpu --threads 1`;
    expect(await shell(line)).toMatchObject({ status: 0 });
  });
});
