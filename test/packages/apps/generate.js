import { loadModel } from "@plumbline/llm";

/** Takes each part that is loaded on use: the kernels, the workers, the tokenizer, the template and the grammar. */
export async function generate(source, load = loadModel) {
  const model = await load(source, { backend: "cpu", numerics: "exact", threads: 2 });
  const tokens = [];
  const settings = { maxTokens: 4, temperature: 0, schema: { type: "string" } };
  for await (const { token } of model.chat([{ role: "user", content: "Hello" }], settings)) tokens.push(token);
  await model.dispose();
  return tokens.join();
}
