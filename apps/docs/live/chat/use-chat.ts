import type { ChatMessage, Progress } from "@plumbline/llm";
import { proxy } from "comlink";
import { type Ref, reactive } from "vue";
import { formatMegabytes } from "../format.js";
import { useWorker } from "../use-worker.js";
import type { ChatApi, ChatEvent, Setup } from "./worker.js";

export interface Turn {
  readonly question: string;
  answer: string;
  /** How long the answer was when the reader destroyed the device. */
  destroyedAt?: number;
}

export interface ChatState {
  turns: Turn[];
  /** What is happening before the first token. */
  waitingFor?: string;
  backend?: string;
  rate?: number;
  /** Whether the rate is the reader's, not the model's. */
  paced?: boolean;
  notices: string[];
}

export interface Chat {
  readonly state: ChatState;
  readonly busy: Ref<boolean>;
  readonly error: Ref<string | undefined>;
  ask(question: string, setup: Setup, paced: boolean): Promise<void>;
  stop(): void;
  destroyDevice(): void;
}

const PHASES = { download: "Downloading", quantize: "Quantizing", load: "Loading" };

function describe({ phase, loaded, total }: Progress): string {
  if (phase === "load" && loaded === total) return "Preparing the kernels…";
  return `${PHASES[phase]} ${formatMegabytes(loaded)} of ${formatMegabytes(total)}…`;
}

function messagesOf(turns: readonly Turn[]): ChatMessage[] {
  return turns.flatMap(({ question, answer }): ChatMessage[] => [
    { role: "user", content: question },
    { role: "assistant", content: answer },
  ]);
}

export function useChat(): Chat {
  const worker = useWorker<ChatApi>(() => new Worker(new URL("./worker.ts", import.meta.url), { type: "module" }));
  const state = reactive<ChatState>({ turns: [], notices: [] });

  function hear(event: ChatEvent): void {
    if (event.kind === "progress") state.waitingFor = describe(event.progress);
    if (event.kind === "notice") state.notices.push(event.text);
    if (event.kind !== "token") return;
    state.turns[state.turns.length - 1].answer += event.text;
    Object.assign(state, { waitingFor: undefined, backend: event.backend, rate: event.rate });
  }

  return {
    state,
    busy: worker.busy,
    error: worker.error,

    async ask(question, setup, paced) {
      state.turns = state.turns.filter(({ answer }) => answer !== "");
      const messages: ChatMessage[] = [...messagesOf(state.turns), { role: "user", content: question }];
      state.turns.push({ question, answer: "" });
      Object.assign(state, { waitingFor: "Starting…", backend: undefined, rate: undefined, paced });
      await worker.run((api) => api.answer(setup, messages, paced, proxy(hear)));
    },

    stop: () => worker.api().stop(),

    destroyDevice() {
      const turn = state.turns[state.turns.length - 1];
      turn.destroyedAt = turn.answer.length;
      worker.api().destroyDevice();
    },
  };
}
