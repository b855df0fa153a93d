// Apart from page.ts, so that the other tests' pages do not fetch the AI SDK.
export { createChatTransport } from "../../packages/llm/src/ai-sdk/chat-transport.js";
export { PlainChat } from "../../packages/llm/test/plain-chat.js";
