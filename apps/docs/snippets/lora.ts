import { loadModel } from "@plumbline/llm";

const model = await loadModel("HuggingFaceTB/SmolLM2-135M-Instruct", {
  quant: "q8_0",
  adapters: { sql: "your-name/sql-adapter" },
});
const messages = [{ role: "user", content: "List the ten newest orders." }];
const [tuned, plain] = await Promise.all([
  model.chat(messages, { lora: "sql", maxTokens: 50 }).collect(),
  model.chat(messages, { maxTokens: 50 }).collect(),
]);
console.log({ tuned: tuned.text, plain: plain.text });
