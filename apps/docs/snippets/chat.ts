import { loadModel } from "@plumbline/llm";

const model = await loadModel("HuggingFaceTB/SmolLM2-135M-Instruct", { quant: "q8_0" });
const answer = model.chat([{ role: "user", content: "Name three rivers." }]);
for await (const { text } of answer) process.stdout.write(text);
