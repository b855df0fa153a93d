import { loadModel, PlumblineError } from "@plumbline/llm";

try {
  await loadModel("./missing.gguf");
} catch (error) {
  if (!(error instanceof PlumblineError)) throw error;
  console.log(error.code, error.fix); // model-not-found, and what to do about it
}
