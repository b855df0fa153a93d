import { type ChatMessage, loadModel, type Model, type Progress } from "@plumbline/llm";
import { expose } from "comlink";

export interface Setup {
  readonly source: string;
  readonly quant: string;
  readonly backend: "gpu" | "cpu";
}

export type ChatEvent =
  | { readonly kind: "progress"; readonly progress: Progress }
  | { readonly kind: "notice"; readonly text: string }
  | { readonly kind: "end" }
  | { readonly kind: "token"; readonly text: string; readonly backend: string; readonly rate: number | undefined };

const READING_MS = 70;

let loaded: { key: string; model: Model } | undefined;
let request = new AbortController();
let tell: (event: ChatEvent) => void;

/** A model that has left the GPU is loaded again, so that the reader can destroy the next device too. */
async function modelFor(setup: Setup, signal: AbortSignal): Promise<Model> {
  const { source, quant, backend } = setup;
  const key = JSON.stringify(setup);
  if (loaded?.key === key && loaded.model.backend === backend) return loaded.model;
  await loaded?.model.dispose();
  loaded = undefined;
  const model = await loadModel(source, {
    quant,
    backend,
    signal,
    onProgress: (progress) => tell({ kind: "progress", progress }),
    onNotice: (text) => tell({ kind: "notice", text }),
  });
  loaded = { key, model };
  return model;
}

async function stream(model: Model, messages: ChatMessage[], paced: boolean, signal: AbortSignal): Promise<void> {
  const arrivals: number[] = [];
  for await (const { text } of model.chat(messages, { maxTokens: 400, signal })) {
    const now = performance.now();
    arrivals.push(now);
    const rate = now > arrivals[0] ? (1000 * (arrivals.length - 1)) / (now - arrivals[0]) : undefined;
    tell({ kind: "token", text, backend: model.backend, rate });
    // A stream runs only a few tokens ahead of its reader, so this slows the model itself.
    if (paced) await new Promise((resolve) => setTimeout(resolve, READING_MS));
  }
}

const api = {
  async answer(setup: Setup, messages: ChatMessage[], paced: boolean, listener: typeof tell): Promise<void> {
    tell = listener;
    request = new AbortController();
    const { signal } = request;
    try {
      await stream(await modelFor(setup, signal), messages, paced, signal);
    } catch (error) {
      if (!signal.aborted) throw error;
    }
    // Events travel on a channel of their own: this waits until the page has had them all.
    await listener({ kind: "end" });
  },

  stop: (): void => request.abort(),

  destroyDevice: (): void => loaded?.model.executor.gpuContext?.device.destroy(),
};

export type ChatApi = typeof api;
expose(api);
