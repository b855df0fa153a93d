import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { plot } from "../src/plot.js";
import { expectRefusal, PLUMB, plumb, scratch, startNode } from "./plumb.js";

const LLAMA = golden("models/llama");
const TEXT = "The keeper climbed the stairs,\nand lit the lamp.\n".repeat(8);
const ON_CPU = ["--backend", "cpu", "--threads", "1"];

function saved(name: string, text: string): string {
  writeFileSync(join(scratch, name), text);
  return join(scratch, name);
}

test("quantize writes a file, which compare scores and plots", async () => {
  const [out, text] = [join(scratch, "q4_0.gguf"), saved("text.txt", TEXT)];
  const flags = ["--type", "q4_0", "--override", "ffn_down=q8_0", "--calibrate", text, ...ON_CPU];
  const written = JSON.parse((await plumb(["quantize", "-m", LLAMA, "--out", out, ...flags, "--json"])).stdout);
  expect(written).toMatchObject({ out, dryRun: false, bytes: statSync(out).size });
  expect(written.calibrationTokens).toBeGreaterThan(100);
  expect(written.tensors).toContainEqual(expect.objectContaining({ name: "blk.0.ffn_down.weight", format: "q8_0" }));

  const compare = ["compare", "--base", LLAMA, "--base-backend", "cpu", "--context", "32", ...ON_CPU];
  const clean = await plumb([...compare, "--text", text, out, LLAMA]);
  expect(clean.stdout).toMatch(/^a .*q4_0\.gguf +cpu, fast .* ± .* ± .* ± .*%$/m);
  expect(clean.stdout).toMatch(/KL divergence against size\n.*┤ +a\n/);
  const fromWindows = await plumb([...compare, "--text", "-", out, LLAMA], `\uFEFF${TEXT.replaceAll("\n", "\r\n")}`);
  expect(fromWindows.stdout).toBe(clean.stdout);
});

test("a dry run lists the tensors, and says which did not fit", async () => {
  const { stdout, stderr } = await plumb(["quantize", LLAMA, "--dry-run"]);
  expect(stdout).toMatch(/^blk\.0\.attn_q\.weight +64 × 64 +bf16 +q5_0 +2,816$/m);
  expect(stderr).toContain("q4_k needs a multiple of 256: using q5_0.");
});

test("bad usage loses nothing", async () => {
  const text = saved("kept.txt", TEXT);
  expectRefusal(await plumb(["quantize", LLAMA]), /no file to write/);
  expectRefusal(await plumb(["quantize", LLAMA, "--calibrate", text, "--out", text]), /is an input of this command/);
  expectRefusal(await plumb(["compare", "--base", LLAMA, "--text", join(scratch, "absent.txt")]), /Could not read/);
  expect(readFileSync(text, "utf8")).toBe(TEXT);
});

test("Ctrl-C ends it, and leaves no file", async () => {
  const folder = mkdtempSync(join(scratch, "interrupted-"));
  const child = startNode([PLUMB, "quantize", LLAMA, "--size", "0.2", "--out", join(folder, "x.gguf"), ...ON_CPU]);
  await once(child.stderr, "data");
  child.kill("SIGINT");
  expect(await once(child, "close")).toEqual([null, "SIGINT"]);
  expect(readdirSync(folder)).toEqual([]);
});

test("a plot places points by size and by the logarithm of their divergence", () => {
  const points = [
    { mark: "a", x: 0, y: 1 },
    { mark: "b", x: 11, y: 0.1 },
    { mark: "c", x: 55, y: 1e-11 },
  ];
  const lines = plot(points, String, String);
  expect(lines.slice(0, 3)).toEqual(["    1 ┤ a", `  0.1 ┤ ${" ".repeat(11)}b`, "      │"]);
  expect(lines[11]).toBe(`1e-11 ┤ ${" ".repeat(55)}c`);
});
