import { type ChatMessage, loadModel } from "@plumbline/llm";

const model = await loadModel();
const messages: ChatMessage[] = [];
for (const content of ["Name a river.", "Which sea does it reach?"]) {
  messages.push({ role: "user", content });
  const { text, reasoning, usage } = await model.chat(messages, { maxTokens: 40, overflow: "drop-oldest" }).collect();
  messages.push({ role: "assistant", content: text, reasoning });
  console.log(`${text}\n(${usage.cachedTokens} of ${usage.promptTokens} prompt tokens were cached)`);
}
