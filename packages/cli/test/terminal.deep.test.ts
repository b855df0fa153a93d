import { execFileSync } from "node:child_process";
import { copyFileSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { loadModel } from "@plumbline/llm";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import which from "which";
import { golden } from "../../../test/support/goldens.js";
import { ENV, PLUMB, scratch } from "./plumb.js";

const hasTmux = which.sync("tmux", { nothrow: true }) !== null;
if (!hasTmux && process.env.PLUMBLINE_REQUIRE_TMUX)
  throw new Error("PLUMBLINE_REQUIRE_TMUX is set, but there is no tmux.");

const SOURCE = golden("models/qwen2");
const PATIENTLY = { timeout: 60_000, interval: 100 };
const model = await loadModel(SOURCE, { backend: "reference", onNotice() {} });
afterAll(() => model.dispose());

const lengthOf = async (content: string): Promise<number> => (await model.tokenize([{ role: "user", content }])).length;

let terminals = 0;

/** `plumb` in a tmux server of its own, whose one pane stays after the command ends. */
class Terminal {
  readonly #socket = join(scratch, `tmux-${terminals++}`);

  constructor(args: readonly string[]) {
    const script = '"$@"; echo "exit $?"; sleep 600';
    this.#tmux([
      "-u",
      "-f",
      "/dev/null",
      "new-session",
      "-d",
      "-x",
      "200",
      "-y",
      "100",
      "sh",
      "-c",
      script,
      "sh",
      process.execPath,
      PLUMB,
      ...args,
    ]);
    onTestFinished(() => void this.#tmux(["kill-server"]));
  }

  static async chat(...flags: string[]): Promise<Terminal> {
    const terminal = new Terminal([
      "run",
      SOURCE,
      "--backend",
      "reference",
      "--max-tokens",
      "2",
      "--ignore-eos",
      ...flags,
    ]);
    await terminal.shows(/\n>$/);
    return terminal;
  }

  get screen(): string {
    return this.#tmux(["capture-pane", "-p", "-J", "-S", "-"]).trimEnd();
  }

  /** The length of each prompt that has been answered. */
  get prompts(): number[] {
    return [...this.screen.matchAll(/prompt of (\d+)/g)].map(([, count]) => Number(count));
  }

  shows(pattern: RegExp): Promise<void> {
    return expect.poll(() => this.screen, PATIENTLY).toMatch(pattern);
  }

  async answered(count: number): Promise<number[]> {
    await expect.poll(() => this.prompts.length, PATIENTLY).toBeGreaterThanOrEqual(count);
    await this.shows(/\n>$/);
    return this.prompts;
  }

  press(...keys: string[]): void {
    this.#tmux(["send-keys", ...keys]);
  }

  enter(line: string): void {
    this.press("-l", `${line}\r`);
  }

  paste(text: string, isBracketed: boolean): void {
    this.#tmux(["load-buffer", "-"], text);
    this.#tmux(["paste-buffer", ...(isBracketed ? ["-p"] : [])]);
  }

  #tmux(args: readonly string[], input?: string): string {
    return execFileSync("tmux", ["-S", this.#socket, ...args], { env: ENV, encoding: "utf8", input });
  }
}

describe.skipIf(!hasTmux)("the chat in a terminal, where there is tmux", () => {
  const BLOCK = "def f():\n\n\treturn 1\n/bye\nthe end";

  test.each([true, false])("takes a pasted block as one message (bracketed: %s)", async (isBracketed) => {
    const terminal = await Terminal.chat();
    terminal.paste(BLOCK, isBracketed);
    await terminal.shows(/the end$/);
    terminal.press("Enter");
    expect(await terminal.answered(1)).toEqual([await lengthOf(BLOCK)]);
  });

  test("sends an image with the next message, and keeps it for the one after", async () => {
    const [folder, photo] = [golden("models/gemma3_vision"), join(scratch, "my photo.png")];
    copyFileSync(join(folder, "first.png"), photo);
    const terminal = new Terminal(["run", folder, "--backend", "cpu", "--max-tokens", "2", "--ignore-eos"]);
    await terminal.shows(/\n>$/);
    terminal.enter(`/image ${join(folder, "config.json")}`);
    await terminal.shows(/in no known format.*\n>$/);
    terminal.enter(`/image ${photo.replaceAll(" ", "\\ ")}`);
    await terminal.shows(/goes with your next message.\n>$/);
    terminal.enter("Hi");
    await terminal.answered(1);
    terminal.enter("Hi");
    const seer = await loadModel(folder, { backend: "reference", onNotice() {} });
    onTestFinished(() => seer.dispose());
    const content = [
      { type: "image", image: readFileSync(photo) },
      { type: "text", text: "Hi" },
    ];
    const { length } = await seer.tokenize([{ role: "user", content }]);
    const [first, second] = await terminal.answered(2);
    expect([first, second > length, second < 2 * length]).toEqual([length, true, true]);
  });

  test("takes typed lines between triple quotes as one message, and Ctrl-C drops them", async () => {
    const terminal = await Terminal.chat();
    terminal.enter('"""dropped');
    await terminal.shows(/\n\.$/);
    terminal.press("C-c");
    await terminal.shows(/\n>$/);
    terminal.enter('"""/one');
    await terminal.shows(/one\n\.$/);
    terminal.enter("two");
    await terminal.shows(/two\n\.$/);
    terminal.enter('"""');
    expect(await terminal.answered(1)).toEqual([await lengthOf("/one\ntwo")]);
  });

  test("has /help, /clear and /bye, and sends no other command to the model", async () => {
    const terminal = await Terminal.chat();
    terminal.enter("/help");
    await terminal.shows(/\/clear +Forget the conversation.*\n>$/s);
    terminal.enter("/set verbose");
    await terminal.shows(/There is no command \/set verbose.*\n>$/);
    for (const count of [1, 2]) {
      terminal.enter("one");
      await terminal.answered(count);
    }
    terminal.enter("/clear");
    await terminal.shows(/cleared.*\n>$/);
    terminal.enter("one");
    const [first, second, third] = await terminal.answered(3);
    expect([first, third]).toEqual([await lengthOf("one"), first]);
    expect(second).toBeGreaterThan(first);
    terminal.enter("/bye");
    await terminal.shows(/exit 0$/);
  });

  test("recalls an earlier chat's messages, blocks too, from a private file", async () => {
    rmSync(ENV.PLUMBLINE_HISTORY, { force: true });
    const earlier = await Terminal.chat();
    earlier.paste("first\nsecond", true);
    await earlier.shows(/second$/);
    earlier.press("Enter");
    const prompts = await earlier.answered(1);
    earlier.press("Up");
    await earlier.shows(/> first␤second$/);
    earlier.press("C-u", "C-d");
    await earlier.shows(/exit 0$/);
    expect(readFileSync(ENV.PLUMBLINE_HISTORY, "utf8")).toBe("first␤second\n");
    expect(statSync(ENV.PLUMBLINE_HISTORY).mode & 0o077).toBe(0);

    const later = await Terminal.chat();
    later.press("Up", "Enter");
    expect(await later.answered(1)).toEqual(prompts);
  });

  test("drops the oldest turns from a full context and says so, but refuses one turn that cannot fit", async () => {
    const terminal = await Terminal.chat("--context", "64");
    for (const count of [1, 2, 3, 4]) {
      terminal.enter("one two");
      await terminal.answered(count);
    }
    expect(terminal.screen).toContain("The context of 64 tokens is full, so the oldest turn is dropped.");
    terminal.enter("x y ".repeat(40));
    await terminal.shows(/Fix: .*--context.*\n>$/);
    terminal.enter("one two");
    const prompts = await terminal.answered(5);
    expect(prompts[4]).toBe(prompts[3]);
  });

  test("stops an answer at Ctrl-C, and goes on", async () => {
    const terminal = await Terminal.chat("--max-tokens", "490");
    terminal.enter("one");
    await terminal.shows(/> one\n./);
    terminal.press("C-c");
    await terminal.shows(/interrupted\]\n>$/);
  });

  test("keeps Dawn's warnings off the screen, and its own errors on it", async () => {
    const terminal = new Terminal(["plan", "-m", SOURCE, "--backend", "gpu", "--activations", "int8/g32"]);
    await terminal.shows(/exit \d$/);
    expect(terminal.screen).toMatch(/Running on the GPU|error \(no-gpu\)/);
    expect(terminal.screen).not.toMatch(/^Warning:/m);
  });
});
