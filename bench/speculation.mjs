// Times speculative decoding against plain decoding, in one process, and prints Markdown tables.
import { mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { Executor } from "@plumbline/executor";
import { loadModel, openGraph } from "@plumbline/llm";
import { syntheticModel } from "./synthetic.mjs";

const USAGE = `usage: node bench/speculation.mjs cpu|gpu check|head|real [MODEL [DRAFT]] [--threads N] [--rounds N] [--tokens N]
  check  what a step that checks drafts costs, on a random model such as llama-3.1-8b:q4_k
  head   an MTP head's best and worst case, on a random model such as qwen3.5-0.8b-mtp:q4_0
  real   the gain on real weights: by default SmolLM2-360M, with SmolLM2-135M as its draft model`;

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    threads: { type: "string", default: "2" },
    rounds: { type: "string", default: "5" },
    tokens: { type: "string", default: "256" },
  },
});
const [backend, mode, ...named] = positionals;
const [threads, rounds, maxTokens] = [flags.threads, flags.rounds, flags.tokens].map(Number);
const settings = { backend, threads, fallback: false, check: false, onNotice() {} };
const printRow = (...cells) => console.log(`| ${cells.join(" | ")} |`);

function printHeader(...cells) {
  printRow(...cells);
  printRow(...cells.map((_, index) => (index ? "--:" : "---")));
}

/** A path, or SHAPE:TYPE. */
function randomModel(name) {
  const folder = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "plumbline-bench");
  mkdirSync(folder, { recursive: true });
  return name.endsWith(".gguf") ? name : syntheticModel(name, folder);
}

/** The milliseconds for each token after the first, and the tokens. */
async function timed(stream) {
  const [times, tokens] = [[], []];
  for await (const each of stream) {
    times.push(performance.now());
    tokens.push(each.token ?? each);
  }
  return { ms: (times.at(-1) - times[0]) / (times.length - 1), tokens: tokens.join() };
}

/** The streams take turns, so that all meet the same noise. The first round warms up, and all must say the same. */
async function race(starts) {
  const results = starts.map(() => []);
  for (let round = 0; round <= rounds; round++) {
    for (const [index, start] of starts.entries()) results[index].push(await timed(start()));
  }
  return results.map((runs) => ({
    ms: runs.slice(1).sort((a, b) => a.ms - b.ms)[rounds >> 1].ms,
    isSame: runs.every(({ tokens }) => tokens === results[0][0].tokens),
  }));
}

/** Each draft is wrong, so each step yields one token. */
async function check(name = "llama-3.1-8b:q4_k") {
  const { graph, read, close } = await openGraph(randomModel(name));
  const executor = await Executor.create(settings);
  const engine = await executor.load(graph, read, settings);
  const sampling = { temperature: 1, topK: 0, topP: 1, minP: 0, seed: 1 };
  const lengths = [1, 2, 4, 8];
  const drafters = [false, ...lengths.map((length) => () => new Array(length - 1).fill(0))];
  const [plain, ...checks] = await race(
    drafters.map((speculate) => () => engine.generate([1], { maxTokens, sampling, speculate })),
  );
  printHeader(name, "ms a step", "plain steps", "same answer");
  printRow("plain, with steps in flight", plain.ms.toFixed(2), "1.00", "");
  for (const [index, { ms, isSame }] of checks.entries())
    printRow(`checking ${lengths[index]}`, ms.toFixed(2), (ms / plain.ms).toFixed(2), isSame ? "yes" : "NO");
  await executor.dispose();
  await close();
}

/** `variants` start with plain decoding. */
async function compare(title, variants, jobs) {
  printHeader(title, ...Object.keys(variants).map((name, index) => (index ? name : `${name}, tokens/s`)));
  for (const [label, start] of Object.entries(jobs)) {
    const [plain, ...others] = await race(Object.values(variants).map((variant) => () => start(...variant)));
    const gains = others.map(({ ms, isSame }) => `${(plain.ms / ms).toFixed(2)}×${isSame ? "" : ", ANOTHER ANSWER"}`);
    printRow(label, (1000 / plain.ms).toFixed(1), ...gains);
  }
}

/** A random head agrees with its model only by the noise that they share, so the sampling decides how often. */
async function head(name = "qwen3.5-0.8b-mtp:q4_0") {
  const path = randomModel(name);
  const models = await Promise.all([false, true].map((mtp) => loadModel(path, { ...settings, mtp })));
  const [without, model] = models;
  const job = (sampling) => (own, speculate) =>
    own.generate([1], { maxTokens, ignoreEos: true, seed: 1, speculate, ...sampling });
  await compare(
    name,
    { "no head": [without, false], "head idle": [model, false], default: [model], "always 3 drafts": [model, true] },
    {
      "every draft is wrong": job({ temperature: 100, topK: 40 }),
      "every draft is right": job({ temperature: 100 }),
    },
  );
  for (const each of models) await each.dispose();
}

const CODE = `def mean(values):
    """Return the mean of a list of numbers."""
    total = 0
    for value in values:
        total += value
    return total / len(values)

def variance(values):
    """Return the variance of a list of numbers."""
    center = mean(values)
    total = 0
    for value in values:
        total += (value - center) ** 2
    return total / len(values)

def median(values):
    """Return the middle of a list of numbers."""
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2 == 1:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2`;

const PROMPTS = {
  "an edit": `Rename the variable total to result in this code, and give the whole code.\n\n\`\`\`python\n${CODE}\n\`\`\``,
  "new code": "Write a quicksort in Python.",
  prose: "Write a short story about a lighthouse keeper.",
};

async function real(source = "HuggingFaceTB/SmolLM2-360M-Instruct", draft = "HuggingFaceTB/SmolLM2-135M-Instruct") {
  const [alone, pair] = await Promise.all(
    [undefined, draft].map((own) => loadModel(source, { ...settings, quant: "q8_0", draft: own })),
  );
  const jobs = Object.entries(PROMPTS).map(([label, content]) => [
    label,
    (model, speculate) => model.chat([{ role: "user", content }], { maxTokens, temperature: 0, speculate }),
  ]);
  const variants = { plain: [alone, false], default: [alone], "with `draft`": [pair], "`draft`, always": [pair, true] };
  await compare(source, variants, Object.fromEntries(jobs));
  await Promise.all([alone.dispose(), pair.dispose()]);
}

const MODES = { check, head, real };
if (!["cpu", "gpu"].includes(backend) || !Object.hasOwn(MODES, mode)) {
  console.error(USAGE);
  process.exit(2);
}
await MODES[mode](...named);
