import { loadModel } from "@plumbline/llm";

const model = await loadModel("sentence-transformers/all-MiniLM-L6-v2");
const [query] = await model.embed(["Where is the Louvre?"]);
const documents = await model.embed(["The Louvre is in Paris.", "Cats purr."]);
const scores = documents.map((vector) => vector.reduce((sum, value, i) => sum + value * query[i], 0));
console.log(scores);
