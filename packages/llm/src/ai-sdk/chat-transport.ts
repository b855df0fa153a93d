import { untilAborted } from "@plumbline/vocab/internal";
import {
  type ChatTransport,
  DirectChatTransport,
  ToolLoopAgent,
  type ToolLoopAgentSettings,
  type ToolSet,
  type UIMessage,
} from "ai";
import { LlmError } from "../base/errors.js";
import type { Model } from "../runtime/model.js";
import { loadModelInWorker, type WorkerLoadOptions } from "../worker/index.js";
import { languageModel } from "./language-model.js";

/** The settings of the SDK's `ToolLoopAgent`, such as `instructions`, `tools` and `temperature`, and these. */
export type ChatTransportOptions = Omit<ToolLoopAgentSettings<never, ToolSet>, "model"> & {
  /** A URL or a name on the Hub, which the first message loads in a worker; or a model that you loaded. */
  readonly model?: string | Model;
  /** How a model that is given by name is loaded. */
  readonly load?: Omit<WorkerLoadOptions, "embedding" | "signal">;
};

export interface PlumblineChatTransport<Message extends UIMessage = UIMessage> extends ChatTransport<Message> {
  /** Frees the model that it loaded, or stops the load. A later message loads it again. */
  dispose(): Promise<void>;
}

interface Load {
  readonly model: Promise<Model>;
  readonly cancel: AbortController;
}

/** A component makes a new transport each time that it renders, so a model belongs to its name, not to a transport. */
const loads = new Map<string, Load>();

/** A transport for the AI SDK's `useChat` that answers in the page, with no server. */
export function createChatTransport<Message extends UIMessage = UIMessage>(
  options: ChatTransportOptions = {},
): PlumblineChatTransport<Message> {
  const { model: given, load: loadOptions, ...settings } = options;
  const key = typeof given === "object" ? "" : JSON.stringify([given, loadOptions]);

  function getModel(): Promise<Model> {
    if (typeof given === "object") return Promise.resolve(given);
    const known = loads.get(key);
    if (known) return known.model;
    const cancel = new AbortController();
    const model = loadModelInWorker(given, { ...loadOptions, signal: cancel.signal });
    loads.set(key, { model, cancel });
    model.catch(() => loads.get(key)?.model === model && loads.delete(key));
    return model;
  }

  /** The SDK hides an error's text, which on a server could be a secret. Here it says what to do. */
  function onError(error: unknown): string {
    if (error instanceof LlmError && error.code === "worker-failed") loads.delete(key);
    return error instanceof Error ? error.message : String(error);
  }

  return {
    async sendMessages(request) {
      request.abortSignal?.throwIfAborted();
      const model = await untilAborted(getModel(), request.abortSignal);
      const agent = new ToolLoopAgent<never, ToolSet>({
        ...settings,
        model: languageModel({ id: "chat", get: async () => model }),
      });
      return (new DirectChatTransport({ agent, onError }) as ChatTransport<UIMessage>).sendMessages(request);
    },
    // An answer ends with its page, so there is none to go back to.
    reconnectToStream: async () => null,
    async dispose() {
      const load = loads.get(key);
      loads.delete(key);
      load?.cancel.abort();
      await (await load?.model.catch(() => undefined))?.dispose();
    },
  };
}
