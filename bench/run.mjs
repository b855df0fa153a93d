// Times Plumbline beside native llama.cpp, on the same files in one run, and prints Markdown tables.
import { execFileSync } from "node:child_process";
import { mkdirSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { installPackages, installPeer, memoryBandwidth, timePeer } from "./peer.mjs";
import { STEERINGS, timeSteering } from "./steerings.mjs";
import { syntheticModel } from "./synthetic.mjs";

const USAGE = `usage: npm run bench -- cpu|gpu [SHAPE:TYPE…] [--threads N] [--rounds N] [--peer cuda|vulkan|widest|FOLDER]
       [--mode native|variants|sampling|browser|first-token|embed]`;
const SUITES = {
  cpu: {
    models: [...["q4_0", "q4_k", "q8_0", "iq3_s", "iq2_xs"].map((type) => `qwen3-0.6b:${type}`), "qwen3-moe-8l:q4_0"],
    prompt: 128,
    generate: 32,
  },
  gpu: {
    models: [
      "llama-3.2-1b:q4_0",
      "llama-3.1-8b:q4_k",
      "llama-3.1-8b:q4_k_m",
      "qwen3-moe-8l:q4_0",
      "qwen3.5-0.8b:q4_0",
      "gemma-4-e4b:q4_k",
      "gpt-oss-20b:q8_0",
      "llama-3.1-8b:iq3_s",
      "llama-3.1-8b:iq2_xs",
    ],
    prompt: 512,
    generate: 128,
  },
};

/** What some of the GPU's models are timed at, beside a short prompt and decoding from an empty context. */
const DEEP = { "decode at depth 4,096": { depth: 4096 } };
const HARDER_JOBS = {
  "llama-3.2-1b:q4_0": DEEP,
  "llama-3.1-8b:q4_k": {
    "prompt of 8,192": { prompt: 8192, generate: 0 },
    ...DEEP,
    "decode, 4 streams": { streams: 4 },
    "decode, 16 streams": { streams: 16 },
  },
  "llama-3.1-8b:q4_k_m": DEEP,
  "qwen3-moe-8l:q4_0": DEEP,
};

const {
  values: flags,
  positionals: [backend = "cpu", ...named],
} = parseArgs({
  allowPositionals: true,
  options: {
    threads: { type: "string", default: "2" },
    rounds: { type: "string", default: "3" },
    mode: { type: "string", default: "native" },
    peer: { type: "string" },
  },
});
const MODES = {
  native: compare,
  variants: (names) => names.forEach(vary),
  sampling: sample,
  browser: inBrowser,
  "first-token": firstToken,
  embed,
};
if (!Object.hasOwn(SUITES, backend) || !Object.hasOwn(MODES, flags.mode)) {
  console.error(USAGE);
  process.exit(2);
}
const { prompt, generate, models } = SUITES[backend];
const threads = backend === "cpu" ? Number(flags.threads) : undefined;
const folder = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "plumbline-bench");
mkdirSync(folder, { recursive: true });

const script = (name) => fileURLToPath(new URL(name, import.meta.url));

function timeOurs(model, benchmarks, { device, context } = {}) {
  const job = JSON.stringify({ model, device, benchmarks, load: { backend, threads, context } });
  const output = execFileSync(process.execPath, [script("measure.mjs"), job]);
  return String(output).trim().split("\n").map(JSON.parse);
}

const median = (results, key) => results.map((result) => result[key]).sort((a, b) => a - b)[results.length >> 1];
const rate = (value) => value?.toLocaleString("en", { maximumFractionDigits: value < 200 ? 1 : 0 }) ?? "";
const printRow = (...cells) => console.log(`| ${cells.join(" | ")} |`);

function printHeader(...cells) {
  printRow(...cells);
  printRow(...cells.map((_, index) => (index ? "--:" : "---")));
}

function peerFolder() {
  const { peer = backend === "gpu" ? "cuda" : "cpu" } = flags;
  return ["cpu", "widest", "cuda", "vulkan"].includes(peer) ? installPeer(peer, folder) : peer;
}

/** The two take turns, so that both meet the same noise. */
function compare(names) {
  const peer = peerFolder();
  const harderRows = [];
  printHeader("model", "prompt", "llama.cpp", "ratio", "decode", "llama.cpp", "ratio", "load, s", "peak MB", "file MB");
  for (const name of names) {
    const model = syntheticModel(name, folder);
    const harder = Object.entries((backend === "gpu" && HARDER_JOBS[name]) || {});
    const jobs = [{ prompt, generate }, ...harder.map(([, job]) => ({ prompt: 0, generate, ...job }))];
    const rounds = Array.from({ length: Number(flags.rounds) }, () => ({
      theirs: jobs.map((job) => timePeer(peer, model, { threads, ...job })),
      ours: timeOurs(model, jobs),
    }));
    const figure = (side, job, key) =>
      median(
        rounds.map((round) => round[side][job]),
        key,
      );
    const rates = (job, key) => {
      const [own, other] = [figure("ours", job, key), figure("theirs", job, key)];
      return [rate(own), rate(other), `${(own / other).toFixed(2)}×`];
    };
    const megabytes = [figure("ours", 0, "peakRssBytes"), statSync(model).size].map((bytes) => Math.round(bytes / 1e6));
    const load = (figure("ours", 0, "loadMs") / 1000).toFixed(1);
    printRow(name, ...rates(0, "prefill"), ...rates(0, "decode"), load, ...megabytes);
    for (const [index, [label, job]] of harder.entries())
      harderRows.push([name, label, ...rates(index + 1, job.prompt ? "prefill" : "decode")]);
  }
  if (threads)
    console.log(`\n${threads} threads read at most ${(memoryBandwidth(folder, threads) / 1e9).toFixed(1)} GB/s.`);
  if (harderRows.length === 0) return;
  console.log();
  printHeader("model", "job", "Plumbline", "llama.cpp", "ratio");
  for (const row of harderRows) printRow(...row);
}

/** What each way of steering an answer leaves of the rate of the same decoding without it. */
async function sample(names) {
  const { loadModel } = await import("@plumbline/llm");
  for (const name of names) {
    const model = await loadModel(syntheticModel(name, folder), { backend, threads, fallback: false, onNotice() {} });
    printHeader(name, "decode", "without", "share");
    for (const steering of STEERINGS) {
      const runs = await timeSteering(model, steering, generate, Number(flags.rounds));
      const [steered, plain] = [median(runs.steered, "decode"), median(runs.plain, "decode")];
      printRow(steering.label, rate(steered), rate(plain), `${Math.round((100 * steered) / plain)}%`);
    }
    await model.dispose();
  }
}

/** How one model's speed changes with the job and the device. */
function vary(name) {
  const model = syntheticModel(name, folder);
  const decode = { prompt: 0, generate };
  const jobs = {
    default: { prompt, generate },
    "temperature 1": { ...decode, temperature: 1 },
    ...(backend === "cpu" && { "a busy neighbour": { ...decode, neighbour: true } }),
    "16 streams": { ...decode, streams: 16, runs: 3 },
    "depth 4,096": { ...decode, depth: 4096, runs: 3 },
    ...(backend === "gpu" && {
      "depth 32,768": { ...decode, depth: 32_768, runs: 3 },
      "prompt of 5,120": { prompt: 5120, generate: 0, runs: 3 },
    }),
  };
  // The jobs take turns in one process, so that all meet the same noise.
  const turns = Array.from({ length: Number(flags.rounds) }, () => Object.values(jobs)).flat();
  const results = timeOurs(model, turns, { context: backend === "gpu" ? 33_000 : undefined });
  printHeader(name, "prompt", "decode");
  for (const [name, job] of Object.entries(jobs)) {
    const own = results.filter((_, turn) => turns[turn] === job);
    printRow(name, rate(median(own, "prefill")), rate(median(own, "decode")));
  }
  for (const device of backend === "gpu" ? ["browser", "portable"] : []) {
    const [result] = timeOurs(model, [jobs.default], { device });
    printRow(`${device} device`, rate(result.prefill), rate(result.decode));
  }
}

async function inBrowser(names) {
  const { timeInBrowser } = await import("./browser.mjs");
  const job = { backend, threads, prompt, generate, runs: backend === "gpu" ? 3 : 1 };
  printHeader("model", "runtime", "prompt", "decode");
  // The GPU's other models are too large for wllama's memory.
  for (const name of backend === "gpu" && named.length === 0 ? names.slice(0, 1) : names) {
    const results = await timeInBrowser(syntheticModel(name, folder), folder, job);
    for (const [runtime, { prefill, decode, problem }] of Object.entries(results))
      printRow(name, runtime, problem ?? rate(prefill), rate(decode));
  }
}

function firstToken(names) {
  const modules = installPackages(join(folder, "node-llama-cpp"), ["node-llama-cpp", "@node-llama-cpp/linux-x64"]);
  const seconds = (...args) => {
    const started = performance.now();
    execFileSync(process.execPath, [script("first-token.mjs"), ...args], { stdio: "ignore" });
    return (performance.now() - started) / 1000;
  };
  printHeader("model", "first token, s", "node-llama-cpp");
  for (const name of names) {
    const args = [syntheticModel(name, folder), String(threads)];
    const round = () => ({
      ours: seconds(...args),
      theirs: seconds(...args, join(modules, "node-llama-cpp/dist/index.js")),
    });
    const rounds = Array.from({ length: Number(flags.rounds) }, round);
    printRow(name, median(rounds, "ours").toFixed(2), median(rounds, "theirs").toFixed(2));
  }
}

/** MiniLM's sentences a second on the CPU. The cosine, against our f32 vector, shows that all do the same job. */
function embed() {
  const modules = installPackages(join(folder, "transformers"), ["@huggingface/transformers"], { optional: true });
  const runtimes = { plumbline: "Plumbline", wasm: "transformers.js, WebAssembly", native: "transformers.js, native" };
  const jobs = [false, true].flatMap((eightBit) => Object.keys(runtimes).map((runtime) => ({ runtime, eightBit })));
  const time = (job) => {
    const settings = JSON.stringify({ ...job, threads: Number(flags.threads), modules, folder });
    return JSON.parse(execFileSync(process.execPath, [script("embed.mjs"), settings]));
  };
  const rounds = Array.from({ length: Number(flags.rounds) }, () => jobs.map(time));
  printHeader("runtime", "weights", "sentences/s", "CPU ms a sentence", "cosine");
  for (const [index, { runtime, eightBit }] of jobs.entries()) {
    const results = rounds.map((round) => round[index]);
    const cosine = results[0].vector.reduce((sum, value, i) => sum + value * rounds[0][0].vector[i], 0);
    const figures = [rate(median(results, "rate")), median(results, "cpuMs").toFixed(1), cosine.toFixed(4)];
    printRow(runtimes[runtime], eightBit ? "8-bit" : "f32", ...figures);
  }
}

await MODES[flags.mode](named.length > 0 ? named : models);
