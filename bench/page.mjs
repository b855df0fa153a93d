// Runs in Chromium. Each runtime gives tokens a second for a prompt of digits, and for the tokens after a short one.
const median = (rates) => rates.sort((a, b) => a - b)[rates.length >> 1];

/** The first run warms up. */
async function measure(runs, once) {
  const results = [];
  for (let run = 0; run <= runs; run++) results.push(await once());
  return Object.fromEntries(
    ["prefill", "decode"].map((key) => [key, median(results.slice(1).map((each) => each[key]))]),
  );
}

async function rateOf(tokens, work) {
  const started = performance.now();
  await work();
  return (1000 * tokens) / (performance.now() - started);
}

async function loadWllama(name, paths, { url, backend, threads, prompt }) {
  const { Wllama } = await import(`/peers/${name}/esm/index.js`);
  const assets = Object.entries(paths).map(([key, path]) => [key, `${location.origin}/peers/${name}/esm/${path}`]);
  const wllama = new Wllama(Object.fromEntries(assets), { suppressNativeLog: true });
  if (backend === "gpu") {
    // Without f16 it would quietly run on the CPU.
    if (!(await navigator.gpu.requestAdapter())?.features.has("shader-f16"))
      throw new Error("wllama needs shader-f16.");
    wllama.setCompat(null);
  }
  const settings =
    backend === "gpu" ? { n_threads: 4, n_ctx: 2 * prompt } : { n_threads: threads, n_ctx: 512, n_gpu_layers: 0 };
  await wllama.loadModel([await (await fetch(url)).blob()], settings);
  return wllama;
}

export const RUNTIMES = {
  async plumbline({ url, backend, threads, prompt, generate, runs }) {
    const { benchmark, loadModel } = await import("/plumbline.js");
    const model = await loadModel(await (await fetch(url)).blob(), {
      backend,
      threads,
      fallback: false,
      onNotice() {},
    });
    return benchmark(model, { prompt, generate, runs });
  },

  async "wllama-2"(job) {
    const paths = ["single-thread/wllama.wasm", "multi-thread/wllama.wasm"].map((path) => [path, path]);
    const wllama = await loadWllama("wllama-2", Object.fromEntries(paths), job);
    return measure(job.runs, async () => {
      await wllama.kvClear();
      const prefill = await rateOf(job.prompt, () => wllama.decode(Array(job.prompt).fill(49), {}));
      await wllama.kvClear();
      const decode = await rateOf(job.generate, async () => {
        for (let token = 0; token < job.generate; token++) await wllama.decode([49], {});
      });
      return { prefill, decode };
    });
  },

  async "wllama-latest"(job) {
    const wllama = await loadWllama("wllama-latest", { default: "wasm/wllama.wasm" }, job);
    const complete = async (length, tokens) => {
      const settings = { temperature: 0, cache_prompt: false, ignore_eos: true };
      return (await wllama.createCompletion({ prompt: "1".repeat(length), max_tokens: tokens, ...settings })).timings;
    };
    return measure(job.runs, async () => ({
      prefill: (await complete(job.prompt, 1)).prompt_per_second,
      decode: (await complete(1, job.generate)).predicted_per_second,
    }));
  },
};
