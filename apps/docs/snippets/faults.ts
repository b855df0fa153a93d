import { loadModel } from "@plumbline/llm";

const model = await loadModel("HuggingFaceTB/SmolLM2-135M-Instruct", {
  onNotice: (notice) => console.warn(notice), // a kernel was struck out
  onFallback: ({ op, cause }) => console.warn(op, cause.message), // the model moved to the CPU
});
console.log(model.backend); // where it runs now
