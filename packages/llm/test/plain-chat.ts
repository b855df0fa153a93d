import { AbstractChat, type ChatTransport, type UIMessage } from "ai";

/** What `useChat` is in React, Vue and Svelte, less the rendering. */
export class PlainChat extends AbstractChat<UIMessage> {
  constructor(transport: ChatTransport<UIMessage>) {
    const state = {
      status: "ready" as const,
      error: undefined,
      messages: [] as UIMessage[],
      pushMessage: (message: UIMessage) => void state.messages.push(message),
      popMessage: () => void state.messages.pop(),
      replaceMessage: (index: number, message: UIMessage) => void state.messages.splice(index, 1, message),
      snapshot: structuredClone.bind(globalThis),
    };
    super({ transport, state });
  }

  get texts(): string[] {
    return this.messages.map(({ parts }) => parts.map((part) => (part.type === "text" ? part.text : "")).join(""));
  }
}
