// Quantizes a float GGUF with `plumb quantize --calibrate` and with llama.cpp's importance matrix, from the same text.
// Each tool gets one thread. Every file is then scored against the float model, on another text: by `plumb compare` for
// its weights alone, and by llama-perplexity, which rounds activations too.
//
//     node bench/quantize.mjs --llama FOLDER --model F16.gguf --calibrate A.txt --text B.txt [--tokens 8192] [--types q4_k_m]
//
// FOLDER has an optimised build of llama-imatrix, llama-quantize and llama-perplexity.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

const PLUMB = fileURLToPath(new URL("../packages/cli/dist/plumb.js", import.meta.url));
const text = (value) => ({ type: "string", ...(value && { default: value }) });
const { values: flags } = parseArgs({
  options: {
    ...{ llama: text(), model: text(), calibrate: text(), text: text() },
    ...{ tokens: text("8192"), scored: text("4096"), chunk: text("512"), types: text("q4_k_m,q3_k_m") },
  },
});
for (const name of ["llama", "model", "calibrate", "text"]) if (!flags[name]) throw new Error(`Give --${name}.`);

/** What a command prints, and the CPU seconds that it takes. */
function run(...command) {
  const timed = ['"$@" 2>&1 && times', "run", ...command];
  const { status, stdout } = spawnSync("bash", ["-c", ...timed], { encoding: "utf8", maxBuffer: 2 ** 28 });
  if (status !== 0) throw new Error(`${command.join(" ")} failed:\n${stdout.slice(-2000)}`);
  const times = [...stdout.matchAll(/(\d+)m([\d.]+)s/g)].slice(-2);
  return { output: stdout, seconds: times.reduce((sum, [, minutes, seconds]) => sum + 60 * minutes + +seconds, 0) };
}

const llama = (tool, ...args) => run(join(flags.llama, `llama-${tool}`), ...args);
const chunksIn = (tokens) => String(Math.floor(tokens / flags.chunk));
const reading = (tokens) => ["-c", flags.chunk, "--chunks", chunksIn(tokens), "-t", "1"];
const folder = mkdtempSync(join(tmpdir(), "plumb-quantize-"));
try {
  const [imatrix, logits, out] = ["imatrix.gguf", "logits", "out.gguf"].map((name) => join(folder, name));
  const scoring = ["--kl-divergence-base", logits, ...reading(flags.scored)];
  llama("perplexity", "-m", flags.model, "-f", flags.text, ...scoring);
  const report = (type, tool, seconds) => {
    const [, kl] = llama("perplexity", "-m", out, "--kl-divergence", ...scoring).output.match(/Mean +KLD: +(.*)/);
    const chunks = ["--context", flags.chunk, "--chunks", chunksIn(flags.scored)];
    const comparing = ["compare", out, "--base", flags.model, "--text", flags.text, "--numerics", "exact", ...chunks];
    const json = execFileSync(process.execPath, [PLUMB, ...comparing, "--json"], { encoding: "utf8", stdio: "pipe" });
    const exact = JSON.parse(json).models[0].kl.value.toPrecision(3);
    console.log(`| ${type} | ${tool} | ${statSync(out).size} | ${exact} | ${kl} | ${seconds.toFixed(0)} |`);
  };

  console.log("| type | made by | bytes | KL | KL in llama.cpp | CPU seconds |\n| --- | --- | --: | --: | --: | --: |");
  const weighing = llama("imatrix", "-m", flags.model, "-f", flags.calibrate, "-o", imatrix, ...reading(flags.tokens));
  for (const type of flags.types.split(",")) {
    const theirs = llama("quantize", "--imatrix", imatrix, flags.model, out, type, "1");
    report(type, "llama.cpp", weighing.seconds + theirs.seconds);
    const calibrating = [
      "--calibrate",
      flags.calibrate,
      "--calibrate-tokens",
      flags.tokens,
      "--backend",
      "cpu",
      "--threads",
      "1",
    ];
    const ours = run(process.execPath, PLUMB, "quantize", flags.model, "--type", type, "--out", out, ...calibrating);
    report(type, "Plumbline", ours.seconds);
  }
} finally {
  rmSync(folder, { recursive: true });
}
