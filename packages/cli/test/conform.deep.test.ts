import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { defineProgram, wgsl } from "@plumbline/ir";
import { describe, expect, it } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { expectRefusal, node, PLUMB, plumb, scratch } from "./plumb.js";

const ON_CPU = ["conform", "--backend", "cpu"];

describe("plumb conform", () => {
  it("prints a table, and writes both reports", async () => {
    const [json, html] = [join(scratch, "report.json"), join(scratch, "report.html")];
    const { status, stdout } = await plumb([...ON_CPU, "--filter", "trap.sum", "--report", json, "--html", html]);
    expect(status).toBe(0);
    expect(stdout).toMatch(/^trap.sum +2 +0 +0/m);
    const report = JSON.parse(readFileSync(json, "utf8"));
    expect(report).toMatchObject({ version: 1, backend: "cpu", passed: 2, failed: 0, unsupported: 0, adapter: null });
    expect(report.cases[0]).toMatchObject({ id: "trap.sum:rows=1", worst: { actual: 32_896, error: 0, bound: 0 } });
    expect(readFileSync(html, "utf8")).toContain("trap.sum:rows=33");
  });

  it("traces a model", async () => {
    const { status, stdout } = await plumb([...ON_CPU, "-m", golden("models/gpt2/model.gguf"), "--json"]);
    const { failed, cases } = JSON.parse(stdout);
    expect({ status, failed }).toEqual({ status: 0, failed: 0 });
    expect(cases).toContainEqual(expect.objectContaining({ id: "model:rows=3;node=logits", status: "passed" }));
  });

  it("replays a saved case, with a byte-order mark and CRLF", async () => {
    const layers = [{ kind: "gated", back: 0, width: 8, format: "q8_0", output: false }];
    const recipe = { seed: 0, numerics: "fast", width: 32, layers, fill: "normal", rows: [2, 1] };
    const text = JSON.stringify({ version: 1, kind: "graph", law: "batched_equals_solo", recipe }, null, 2);
    const path = join(scratch, "case.json");
    writeFileSync(path, `\uFEFF${text.replaceAll("\n", "\r\n")}`);
    const { status, stdout } = await plumb([...ON_CPU, "--replay", path, "--json"]);
    expect({ status, ...JSON.parse(stdout) }).toMatchObject({ status: 0, passed: 1 });
  });

  it("exits with 1 when a case fails", async () => {
    // No shipped kernel is wrong, so this spoils the reference, whose GELU alone takes `Math.tanh`.
    const preload = join(scratch, "spoil.mjs");
    writeFileSync(preload, "const { tanh } = Math; Math.tanh = (x) => tanh(x / 2);");
    const args = [
      "--import",
      pathToFileURL(preload).href,
      PLUMB,
      ...ON_CPU,
      "--filter",
      "gelu:width=45;rows=1;fill=normal",
    ];
    const { status, stdout } = await node(args);
    expect(status).toBe(1);
    expect(stdout).toMatch(/FAILED gelu:width=45;rows=1;fill=normal\n +gelu\[0\]\[\d+\] is .*; expected/);
  });

  it.each([
    [["--filter", "lineal"], /No case matches "lineal"/],
    [["--fuzz", "0"], /at least one run/],
    [["--seed", "3"], /--seed does nothing without --fuzz/],
    [["--fuzz", "1", "--filter", "rope"], /cannot be used with/],
    [["--replay", golden("README.md")], /is not JSON/],
  ])("refuses %j", async (args, cause) => expectRefusal(await plumb([...ON_CPU, ...args]), cause));
});

describeGpu("plumb conform on a GPU", () => {
  it("replays a saved program", async () => {
    const program = defineProgram("saved", { workgroupSize: 1 }, (k) => {
      const x = k.buffer("x", "f32", "read_write");
      x.store(0, wgsl.tanh(x.at(0)));
    });
    const [path, preload] = [join(scratch, "program.json"), join(scratch, "spoil-interpreter.mjs")];
    writeFileSync(path, JSON.stringify({ version: 1, kind: "program", law: null, program, inputs: [[0x3f80_0000]] }));
    writeFileSync(preload, "Math.tanh = Math.atan;");
    const replay = [PLUMB, "conform", "--backend", "gpu", "--replay", path];
    expect(await node(replay)).toMatchObject({ status: 0 });
    const spoilt = await node(["--import", pathToFileURL(preload).href, ...replay]);
    expect(spoilt).toMatchObject({ status: 1, stdout: expect.stringContaining("x[0] is 0.7615") });
  });
});
