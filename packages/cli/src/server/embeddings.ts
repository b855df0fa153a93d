import { z } from "zod";
import type { Exchange } from "./exchange.js";
import { modelFor } from "./models.js";
import { invalid, readParameters, TEXTS_OR_TOKENS } from "./parameters.js";

const MAX_INPUTS = 2048;

const EMBEDDINGS = z.object({
  model: z.string().optional(),
  input: TEXTS_OR_TOKENS,
  encoding_format: z.enum(["float", "base64"]).default("float"),
  dimensions: z.int().min(1).optional(),
  // Not OpenAI's: which of the model's prompts goes first, and whether a long input is cut.
  input_type: z.string().optional(),
  truncate: z.boolean().optional(),
});

/** As OpenAI does it: the first values, scaled to length 1. */
function shortened(vector: Float32Array, dimensions = vector.length): Float32Array {
  if (dimensions > vector.length) throw invalid("dimensions", `it is ${dimensions}; the model has ${vector.length}`);
  if (dimensions === vector.length) return vector;
  const kept = vector.subarray(0, dimensions);
  const length = Math.hypot(...kept) || 1;
  return kept.map((value) => value / length);
}

const ENCODINGS = {
  // Nine digits tell every f32 apart.
  float: (vector: Float32Array) => Array.from(vector, (value) => Number(value.toPrecision(9))),
  base64: (vector: Float32Array) => Buffer.from(vector.buffer, vector.byteOffset, vector.byteLength).toString("base64"),
};

export async function embeddings({ c, bytes, visit, models, metrics }: Exchange): Promise<Response> {
  const { input, encoding_format, dimensions, input_type, truncate, ...body } = readParameters(bytes, EMBEDDINGS);
  if (input.length > MAX_INPUTS) throw invalid("input", `it has ${input.length} items; the limit is ${MAX_INPUTS}`);
  if (input.includes("")) throw invalid("input", `item ${input.indexOf("")} is empty; expected some text`);
  const { name, model } = modelFor(models, body.model, "embed");
  visit.enqueue(name, 1);

  const vectors = await model.embed(input, { as: input_type, truncate, signal: visit.signal });
  const encode = ENCODINGS[encoding_format];
  const data = vectors.map((vector, index) => ({
    object: "embedding",
    index,
    embedding: encode(shortened(vector, dimensions)),
  }));
  let tokens = 0;
  for (const each of input) {
    tokens += Math.min(model.contextLength, (typeof each === "string" ? await model.tokenize(each) : each).length);
  }
  metrics.countTokens(name, { promptTokens: tokens });
  return c.json({ object: "list", data, model: name, usage: { prompt_tokens: tokens, total_tokens: tokens } });
}
