// #region chunk
import { readdirSync, readFileSync } from "node:fs";
import { loadModel } from "@plumbline/llm";

const folder = new URL("../guide/", import.meta.url);
const question = process.argv[2] ?? "How do I run a model that is larger than my GPU?";

const chunks: { source: string; text: string }[] = [];
for (const file of readdirSync(folder).filter((name) => name.endsWith(".md"))) {
  const page = readFileSync(new URL(file, folder), "utf8");
  for (const section of page.split(/^(?=#+ )/m)) {
    const [heading, ...paragraphs] = section.trim().split(/\n\s*\n/);
    const source = `${file}: ${heading.replace(/^#+ /, "")}`;
    for (const paragraph of paragraphs) {
      const text = paragraph.replace(/\s+/g, " ");
      if (text.length > 80) chunks.push({ source, text: `${source}. ${text}` });
    }
  }
}
// #endregion chunk

// #region embed
const embedder = await loadModel("sentence-transformers/all-MiniLM-L6-v2");
const texts = chunks.map(({ text }) => text);
const vectors = await embedder.embed(texts, { truncate: true });
const [asked] = await embedder.embed([question]);

function best<Item>(count: number, items: Item[], scores: number[]): Item[] {
  const order = [...items.keys()].sort((a, b) => scores[b] - scores[a]);
  return order.slice(0, count).map((index) => items[index]);
}

const similarities = vectors.map((vector) => vector.reduce((sum, value, i) => sum + value * asked[i], 0));
const candidates = best(20, chunks, similarities);
// #endregion embed

// #region rerank
const reranker = await loadModel("cross-encoder/ms-marco-MiniLM-L6-v2");
const documents = candidates.map(({ text }) => text);
const passages = best(3, candidates, await reranker.rerank(question, documents, { truncate: true }));
// #endregion rerank

// #region answer
const writer = await loadModel("HuggingFaceTB/SmolLM2-360M-Instruct", { quant: "q8_0" });
const quoted = passages.map(({ text }) => text).join("\n\n");
const content = `${quoted}\n\nAnswer briefly, from the passages above: ${question}`;
for await (const { text } of writer.chat([{ role: "user", content }], { maxTokens: 120 })) process.stdout.write(text);
console.log(`\n\nFrom:\n${passages.map(({ source }) => `- ${source}`).join("\n")}`);
// #endregion answer
