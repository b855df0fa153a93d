import { listCachedModels, loadModel, removeCachedModel } from "@plumbline/llm";

const name = "HuggingFaceTB/SmolLM2-135M-Instruct";
const model = await loadModel(name, { quant: "q8_0" });
for await (const { text } of model.chat([{ role: "user", content: "Hello!" }], { maxTokens: 20 })) console.log(text);
await model.dispose();

console.table(await listCachedModels());
await removeCachedModel(name);
