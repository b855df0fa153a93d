import { z } from "zod";
import type { Dialect, Exchange, Reply } from "../../core/exchange.js";
import { FIELDS } from "../../core/request.js";
import { embed, floatsOf, MAX_INPUTS } from "../../core/vectors.js";
import { lazyList } from "../../http/json-text.js";
import { listOf } from "../../http/parameters.js";
import { chat, generate, nanoseconds } from "./answers.js";
import { ps, show, tags } from "./models.js";
import { KEEP_ALIVE } from "./request.js";

/** Not Plumbline's own. Clients compare it with the release of Ollama that brought a feature, such as thinking. */
const API_VERSION = "0.14.0";

const SHARED = { model: FIELDS.model, keep_alive: KEEP_ALIVE };

/** `options` say how to load and how to sample, neither of which changes a vector. */
const EMBED = {
  schema: z.object({
    ...SHARED,
    input: z
      .union([z.string(), listOf(z.string(), { max: MAX_INPUTS })], "expected a text or a list of texts")
      .default([]),
    truncate: z.boolean().default(true),
    dimensions: z.int().min(1).optional(),
  }),
  ignored: ["options"],
};

const OLDER_EMBED = { schema: z.object({ ...SHARED, prompt: z.string().default("") }), ignored: ["options"] };

async function embedMany(exchange: Exchange): Promise<Reply> {
  const { model, input, truncate, dimensions, keep_alive: keepAlive } = await exchange.read(EMBED);
  const started = performance.now();
  const inputs = input === "" ? [] : [input].flat();
  const request = { model, inputs, truncate: truncate && ("context" as const), normalize: true, dimensions, keepAlive };
  const { name, vectors, promptTokens } = await embed(exchange, request);
  return {
    model: name,
    embeddings: lazyList(vectors, floatsOf),
    total_duration: nanoseconds(performance.now() - started),
    prompt_eval_count: promptTokens,
  };
}

async function embedOne(exchange: Exchange): Promise<Reply> {
  const { model, prompt, keep_alive: keepAlive } = await exchange.read(OLDER_EMBED);
  const { vectors } = await embed(exchange, { model, inputs: prompt === "" ? [] : [prompt], keepAlive });
  return { embedding: vectors.flatMap(floatsOf) };
}

export const OLLAMA: Dialect = {
  endpoints: {
    "/api/chat": { POST: chat },
    "/api/generate": { POST: generate },
    "/api/embed": { POST: embedMany },
    "/api/embeddings": { POST: embedOne },
    "/api/tags": { GET: tags },
    "/api/show": { POST: show },
    "/api/ps": { GET: ps },
    "/api/version": { GET: () => ({ version: API_VERSION }) },
  },
  claims: ({ req }) => req.path.startsWith("/api/"),
  errorBody: ({ message }) => ({ error: message }),
};
