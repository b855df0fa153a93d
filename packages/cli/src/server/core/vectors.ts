import { invalid } from "../http/parameters.js";
import type { Exchange } from "./exchange.js";

export const MAX_INPUTS = 2048;

/** What every dialect's request for embeddings comes down to. */
export interface VectorRequest {
  readonly model: string | undefined;
  readonly inputs: readonly (string | readonly number[])[];
  readonly as?: string;
  /** `context` cuts only what the model has no positions for. */
  readonly truncate?: boolean | "context";
  readonly normalize?: boolean;
  readonly dimensions?: number;
  readonly keepAlive?: number;
}

export interface Vectors {
  /** The model's. */
  readonly name: string;
  readonly vectors: readonly Float32Array[];
  readonly promptTokens: number;
}

/** As OpenAI does it: the first values, scaled to length 1. */
function shortened(vector: Float32Array, dimensions = vector.length): Float32Array {
  if (dimensions > vector.length) throw invalid("dimensions", `it is ${dimensions}; the model has ${vector.length}`);
  if (dimensions === vector.length) return vector;
  const kept = vector.subarray(0, dimensions);
  const length = Math.hypot(...kept) || 1;
  for (let index = 0; index < dimensions; index++) kept[index] /= length;
  return kept;
}

/** Nine digits tell every f32 apart. */
export function floatsOf(vector: Float32Array): number[] {
  return Array.from(vector, (value) => Number(value.toPrecision(9)));
}

export async function embed({ visit, models, metrics }: Exchange, request: VectorRequest): Promise<Vectors> {
  const { inputs, as, normalize, dimensions, keepAlive } = request;
  const name = await models.find(request.model, "embed");
  visit.enqueue(name, 1);
  const { model } = await models.use(name, "embed", visit.signal, keepAlive);
  let promptTokens = 0;
  const vectors = await model.embed(inputs, {
    as,
    normalize,
    truncate: request.truncate === "context" ? model.contextLength : request.truncate,
    signal: visit.signal,
    onUsage(usage) {
      promptTokens = usage.promptTokens;
      visit.leaveRoomForBody();
    },
  });
  metrics.countTokens(name, { promptTokens });
  return { name, vectors: vectors.map((vector) => shortened(vector, dimensions)), promptTokens };
}
