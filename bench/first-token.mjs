// Prints a model's first token and leaves. `run.mjs` times the whole process, for Plumbline and for node-llama-cpp.
import { pathToFileURL } from "node:url";

const [modelPath, threadCount, peerEntry] = process.argv.slice(2);
const threads = Number(threadCount);
const PROMPT = "12345678";

if (peerEntry) {
  const { getLlama } = await import(pathToFileURL(peerEntry));
  const model = await (await getLlama({ gpu: false, build: "never" })).loadModel({ modelPath });
  const context = await model.createContext({ contextSize: 8192, threads });
  const { value } = await context.getSequence().evaluate(model.tokenize(PROMPT)).next();
  console.log(value);
} else {
  const { loadModel } = await import("@plumbline/llm");
  const model = await loadModel(modelPath, { backend: "cpu", threads, onNotice() {} });
  for await (const { token } of model.generate(PROMPT, { maxTokens: 1 })) console.log(token);
}
process.exit(0);
