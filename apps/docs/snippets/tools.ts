import { type ChatMessage, loadModel } from "@plumbline/llm";
import { z } from "zod";

const parameters = z.object({ city: z.string().max(20) });
const tools = [{ name: "weather", description: "Today's forecast.", parameters }];

const model = await loadModel("Qwen/Qwen3-0.6B", { quant: "q8_0" });
const options = { tools, thinking: false, maxTokens: 200 };
const messages: ChatMessage[] = [{ role: "user", content: "Will it rain in Oslo?" }];

const asked = await model.chat(messages, { ...options, toolChoice: { name: "weather" } }).collect();
if (asked.finishReason !== "tool-calls") throw new Error("The call was cut short.");
messages.push({ role: "assistant", content: asked.text, toolCalls: asked.toolCalls });
for (const call of asked.toolCalls) {
  const { city } = parameters.parse(JSON.parse(call.arguments));
  messages.push({ role: "tool", toolCallId: call.id, content: `Rain in ${city} from noon.` });
}
console.log((await model.chat(messages, options).collect()).text);
