// Quantizes a float GGUF with `plumb quantize --calibrate` and with llama.cpp's importance matrix, from the same text.
// Each tool gets one thread. Every file is then scored against the float model, on another text: by `plumb compare` for
// its weights alone, and by llama-perplexity, which rounds activations too.
//
//     node bench/quantize.mjs --llama FOLDER --model F16.gguf --calibrate A.txt --text B.txt
//                             [--types q4_k_m,q3_k_m] [--scored 4096] [--chunk 512] [--keep FOLDER]
//
// The first FOLDER has an optimised build of llama-imatrix, llama-quantize and llama-perplexity. llama-imatrix reads all
// of A.txt, and Plumbline at most 8,192 tokens of it, so the times compare only for a text of that size or less.
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

const PLUMB = fileURLToPath(new URL("../packages/cli/dist/plumb.js", import.meta.url));
const PEAK = 'data:text/javascript,process.on("exit", () => console.error("peak kB", process.resourceUsage().maxRSS))';
const text = (value) => ({ type: "string", ...(value && { default: value }) });
const { values: flags } = parseArgs({
  options: {
    ...{ llama: text(), model: text(), calibrate: text(), text: text(), keep: text() },
    ...{ scored: text("4096"), chunk: text("512"), types: text("q4_k_m,q3_k_m") },
  },
});
for (const name of ["llama", "model", "calibrate", "text"]) if (!flags[name]) throw new Error(`Give --${name}.`);

const folder = flags.keep ?? mkdtempSync(join(tmpdir(), "plumb-quantize-"));
const [imatrix, logits, times] = ["imatrix.gguf", "logits", "times"].map((name) => join(folder, name));
const chunks = String(Math.floor(flags.scored / flags.chunk));
const reading = ["-c", flags.chunk, "-t", "1"];
const scoring = ["--kl-divergence-base", logits, "--chunks", chunks, ...reading];
const ONE_CPU = ["--backend", "cpu", "--threads", "1"];

/** What a command prints, and the CPU seconds that it takes. */
function run(...command) {
  const options = { encoding: "utf8", maxBuffer: 2 ** 28 };
  const { status, stdout, stderr } = spawnSync("bash", ["-c", '"$@" && times > "$0"', times, ...command], options);
  if (status !== 0) throw new Error(`${command.join(" ")} failed:\n${stderr.slice(-2000)}`);
  const spent = [...readFileSync(times, "utf8").matchAll(/(\d+)m([\d.]+)s/g)].slice(-2);
  const seconds = spent.reduce((sum, [, minutes, rest]) => sum + 60 * minutes + Number(rest), 0);
  return { stdout, log: stdout + stderr, seconds };
}

const llama = (tool, ...args) => run(join(flags.llama, `llama-${tool}`), ...args);
const plumb = (...args) => run(process.execPath, "--import", PEAK, PLUMB, ...args, ...ONE_CPU, "--json");

/** Ours, and llama.cpp's. Where the two put different formats in place of one that does not fit, it also gets ours. */
function filesOf(type, weighing) {
  const path = join(folder, `${type}.gguf`);
  const ours = plumb("quantize", flags.model, "--type", type, "--calibrate", flags.calibrate, "--out", path);
  const peak = `${Math.round([...ours.log.matchAll(/peak kB (\d+)/g)].at(-1)[1] / 1024)}`;
  const theirs = (tool, ...more) => {
    const out = join(folder, `${type}-llama-${more.length}.gguf`);
    const { log, seconds } = llama("quantize", "--imatrix", imatrix, ...more, flags.model, out, type, "1");
    return { type, tool, path: out, log, seconds: weighing + seconds };
  };
  const usual = theirs("llama.cpp");
  const chosen = new Map(
    [...usual.log.matchAll(/\] (\S+) +- .*converting to (\w+)/g)].map(([, name, to]) => [name, to]),
  );
  const differing = JSON.parse(ours.stdout)
    .tensors.filter(({ name, format }) => chosen.has(name) && chosen.get(name).toLowerCase() !== format)
    .flatMap(({ name, format }) => ["--tensor-type", `^${name}=${format}`]);
  const alike = differing.length > 0 ? [theirs("llama.cpp, with our formats", ...differing)] : [];
  return [{ type, tool: "Plumbline", path, seconds: ours.seconds, peak }, usual, ...alike];
}

try {
  const { seconds } = llama("imatrix", "-m", flags.model, "-f", flags.calibrate, "-o", imatrix, ...reading);
  const files = flags.types.split(",").flatMap((type) => filesOf(type, seconds));
  const scored = ["--text", flags.text, "--context", flags.chunk, "--chunks", chunks, "--numerics", "exact"];
  const compared = plumb("compare", ...files.map(({ path }) => path), "--base", flags.model, ...scored);
  const { models } = JSON.parse(compared.stdout);
  llama("perplexity", "-m", flags.model, "-f", flags.text, ...scoring);

  console.log("| type | made by | bytes | KL of the weights | KL in llama.cpp | CPU seconds | peak MiB |");
  console.log("| --- | --- | --: | --: | --: | --: | --: |");
  for (const [index, { type, tool, path, seconds, peak = "" }] of files.entries()) {
    const [, theirs] = llama("perplexity", "-m", path, "--kl-divergence", ...scoring).log.match(/Mean +KLD: +(\S+)/);
    const divergences = [models[index].kl.value, Number(theirs)].map((kl) => kl.toPrecision(3));
    console.log(`| ${[type, tool, statSync(path).size, ...divergences, seconds.toFixed(0), peak].join(" | ")} |`);
  }
} finally {
  if (!flags.keep) rmSync(folder, { recursive: true });
}
