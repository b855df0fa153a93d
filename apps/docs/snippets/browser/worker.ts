import { loadModelInWorker } from "@plumbline/llm/worker";

const bar = document.body.appendChild(document.createElement("progress"));
const output = document.body.appendChild(document.createElement("output"));

const model = await loadModelInWorker("HuggingFaceTB/SmolLM2-135M-Instruct", {
  quant: "q8_0",
  onProgress: ({ loaded, total }) => Object.assign(bar, { max: total, value: loaded }),
});
const answer = model.chat([{ role: "user", content: "Name three rivers." }], { maxTokens: 100 });
for await (const { text } of answer) output.append(text);
