import type { Progress } from "@plumbline/llm";
import { loadModelInWorker, type WorkerModel } from "@plumbline/llm/worker";
import { useSessionStorage } from "@vueuse/core";
import { onUnmounted, type Ref, reactive } from "vue";
import { formatBytes, messageOf } from "../format.js";
import type { Attachment } from "./attachment.js";
import { MODELS, type ModelName } from "./models.js";
import { IMAGE_TOKENS, MAX_TOKENS, messagesOf, type Question, READING_MS, type Turn } from "./turn.js";

export interface Setup {
  readonly model: ModelName;
  readonly backend: "auto" | "gpu" | "cpu";
  readonly paced: boolean;
}

/** What outlasts the page, until its tab is closed. */
export interface Saved {
  turns: Turn[];
  draft: string;
  /** They go with the draft. */
  images: Attachment[];
  model: ModelName;
}

export interface Activity {
  busy: boolean;
  /** What is happening before the first token. */
  waitingFor?: string;
  backend?: string;
  rate?: number;
  /** Whether the rate is the reader's, not the model's. */
  paced?: boolean;
  notices: string[];
}

export interface Chat {
  readonly saved: Ref<Saved>;
  readonly activity: Activity;
  ask(question: Question, setup: Setup): Promise<void>;
  stop(): void;
  destroyDevice(): void;
  unload(): Promise<void>;
}

const PHASES = { download: "Downloading", quantize: "Quantizing", load: "Loading" };

function describe({ phase, loaded, total }: Progress): string {
  if (phase === "load" && loaded === total) return "Preparing the kernels…";
  return `${PHASES[phase]} ${formatBytes(loaded)} of ${formatBytes(total)}…`;
}

export function useChat(): Chat {
  const nothing: Saved = { turns: [], draft: "", images: [], model: "toy" };
  const saved = useSessionStorage("plumbline-chat", nothing, {
    initOnMounted: true,
    mergeDefaults: true,
    onError: () =>
      Object.assign(activity, { notices: ["This tab's storage is full, so a reload would lose the latest turns."] }),
  });
  const activity = reactive<Activity>({ busy: false, notices: [] });
  const lastTurn = (): Turn => saved.value.turns[saved.value.turns.length - 1];
  let loaded: { readonly key: string; readonly model: WorkerModel } | undefined;
  let request = new AbortController();

  async function unload(): Promise<void> {
    const model = loaded?.model;
    loaded = undefined;
    Object.assign(activity, { backend: undefined, rate: undefined, notices: [] });
    await model?.dispose();
  }

  async function modelFor({ model: name, backend }: Setup, signal: AbortSignal): Promise<WorkerModel> {
    const key = `${name} ${backend}`;
    if (loaded?.key === key) return loaded.model;
    await unload();
    const model = await loadModelInWorker(MODELS[name].source(), {
      quant: MODELS[name].quant,
      imageTokens: IMAGE_TOKENS,
      backend,
      signal,
      onProgress: (progress) => Object.assign(activity, { waitingFor: describe(progress) }),
      onNotice: (notice) => activity.notices.push(notice),
      onFallback({ cause }) {
        // The notices told of the GPU, and the fix is what has just been done.
        activity.notices = [];
        Object.assign(lastTurn() ?? {}, { fallback: cause.message.replace(/ Fix: .*/s, "") });
      },
    });
    // The reader may have left the page just as the load ended.
    if (signal.aborted) await model.dispose();
    signal.throwIfAborted();
    loaded = { key, model };
    return model;
  }

  async function write(turn: Turn, model: WorkerModel, setup: Setup, signal: AbortSignal): Promise<void> {
    const { paced } = setup;
    const messages = messagesOf(saved.value.turns.slice(0, -1), turn, setup.model === "vision");
    if (turn.images?.length) activity.waitingFor = "Reading the image…";
    const answer = model.chat(messages, { maxTokens: MAX_TOKENS, overflow: "drop-oldest", signal });
    const arrivals: number[] = [];
    for await (const { text } of answer) {
      const now = performance.now();
      arrivals.push(now);
      const rate = now > arrivals[0] ? (1000 * (arrivals.length - 1)) / (now - arrivals[0]) : undefined;
      turn.answer += text;
      Object.assign(activity, { waitingFor: undefined, backend: model.backend, rate, paced });
      // A stream runs only a few tokens ahead of its reader, so this slows the model itself.
      if (paced) await new Promise((resolve) => setTimeout(resolve, READING_MS));
    }
    const { finishReason, usage } = await answer.collect();
    if (finishReason !== "length") turn.ending = "whole";
    else turn.ending = usage.completionTokens < MAX_TOKENS ? "context-full" : "token-limit";
  }

  async function ask({ question, images }: Question, setup: Setup): Promise<void> {
    saved.value.turns.push({ question, images, answer: "" });
    const turn = lastTurn();
    request = new AbortController();
    const { signal } = request;
    Object.assign(activity, { busy: true, waitingFor: "Starting…", backend: undefined, rate: undefined });
    try {
      await write(turn, await modelFor(setup, signal), setup, signal);
    } catch (error) {
      if (!signal.aborted) turn.error = messageOf(error);
    }
    // The next message loads the model afresh: on a new device to destroy, or in a new worker after a failure.
    if (loaded && (turn.destroyedAt !== undefined || turn.error)) loaded = { ...loaded, key: "" };
    activity.busy = false;
  }

  function destroyDevice(): void {
    lastTurn().destroyedAt = lastTurn().answer.length;
    loaded?.model.destroyDevice();
  }

  onUnmounted(() => {
    request.abort();
    unload();
  });
  return { saved, activity, ask, stop: () => request.abort(), destroyDevice, unload };
}
