import { loadModel } from "@plumbline/llm";

const model = await loadModel("cross-encoder/ms-marco-MiniLM-L6-v2");
const scores = await model.rerank("Where is the Louvre?", ["Cats purr.", "The Louvre is in Paris."]);
console.log(scores);
