// The form that Cohere's and Jina's clients send, which llama.cpp and vLLM serve too.
import { z } from "zod";
import { type Endpoint, type Exchange, newId, type Reply } from "../core/exchange.js";
import { FIELDS } from "../core/request.js";
import { MAX_INPUTS } from "../core/vectors.js";
import { lazyList } from "../http/json-text.js";
import { listOf } from "../http/parameters.js";

const DOCUMENT = z.union(
  [z.string(), z.object({ text: z.string() }).transform(({ text }) => text)],
  "expected a text, or an object with one",
);

const RERANK = {
  schema: z.object({
    model: FIELDS.model,
    query: z.string(),
    documents: listOf(DOCUMENT, { min: 1, max: MAX_INPUTS }),
    top_n: z.int().min(0).optional(),
    return_documents: z.boolean().default(false),
    instruction: z.string().optional(),
    truncate: z.boolean().optional(),
    raw_scores: z.boolean().default(true),
  }),
  ignored: ["user", "priority"],
  neutral: { rank_fields: ["text"], return_embeddings: false },
};

async function rerank({ read, visit, models, metrics }: Exchange): Promise<Reply> {
  const { model: wanted, query, documents, top_n, return_documents, raw_scores, ...options } = await read(RERANK);
  const name = await models.find(wanted, "rerank");
  visit.enqueue(name, 1);
  const { model } = await models.use(name, "rerank", visit.signal);
  let promptTokens = 0;
  const scores = await model.rerank(query, documents, {
    prompt: options.instruction,
    truncate: options.truncate,
    signal: visit.signal,
    onUsage(usage) {
      promptTokens = usage.promptTokens;
      visit.leaveRoomForBody();
    },
  });
  metrics.countTokens(name, { promptTokens });
  // As in vLLM, a `top_n` of 0 asks for all.
  const best = [...scores.keys()].sort((a, b) => scores[b] - scores[a]).slice(0, top_n || undefined);
  const results = lazyList(best, (index) => ({
    index,
    relevance_score: raw_scores ? scores[index] : 1 / (1 + Math.exp(-scores[index])),
    document: return_documents ? { text: documents[index] } : undefined,
  }));
  const usage = { prompt_tokens: promptTokens, total_tokens: promptTokens };
  return { id: newId("rerank-"), object: "list", model: name, results, usage };
}

export const RERANK_ENDPOINTS: Record<string, Endpoint> = Object.fromEntries(
  ["/v1/rerank", "/v2/rerank", "/rerank"].map((path) => [path, { POST: rerank, promptParam: "documents" }]),
);
