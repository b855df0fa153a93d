import { z } from "zod";
import type { Exchange, Reply } from "../../core/exchange.js";
import { FIELDS } from "../../core/request.js";
import { embed, floatsOf, MAX_INPUTS } from "../../core/vectors.js";
import { lazyList } from "../../http/json-text.js";
import { invalid, textsOrTokens } from "../../http/parameters.js";
import { PASSED_OVER } from "./sampling.js";

const EMBEDDINGS = {
  ...PASSED_OVER,
  schema: z.object({
    model: FIELDS.model,
    input: textsOrTokens(MAX_INPUTS),
    encoding_format: z.enum(["float", "base64"]).default("float"),
    dimensions: z.int().min(1).optional(),
    // Not OpenAI's: which of the model's prompts goes first, and whether a long input is cut.
    input_type: z.string().optional(),
    truncate: z.boolean().optional(),
  }),
};

const ENCODINGS = {
  float: floatsOf,
  base64: (vector: Float32Array) => Buffer.from(vector.buffer, vector.byteOffset, vector.byteLength).toString("base64"),
};

export async function embeddings(exchange: Exchange): Promise<Reply> {
  const {
    model,
    input: inputs,
    encoding_format,
    dimensions,
    input_type: as,
    truncate,
  } = await exchange.read(EMBEDDINGS);
  if (inputs.includes("")) throw invalid("input", `item ${inputs.indexOf("")} is empty; expected some text`);
  const { name, vectors, promptTokens } = await embed(exchange, { model, inputs, as, truncate, dimensions });
  const encode = ENCODINGS[encoding_format];
  const data = lazyList(vectors, (vector, index) => ({ object: "embedding", index, embedding: encode(vector) }));
  return { object: "list", data, model: name, usage: { prompt_tokens: promptTokens, total_tokens: promptTokens } };
}
