import type { ChatMessage } from "@plumbline/llm";
import type { Exchange } from "./exchange.js";
import type { ServedModel } from "./guests.js";
import { type AnswerRequest, optionsFor } from "./request.js";

/** Tokenizing takes a place in the queue too, so that the work under way is bounded. */
export async function modelForTokens({ models, visit }: Exchange, wanted: string | undefined): Promise<ServedModel> {
  const name = await models.find(wanted, "tokenize");
  visit.enqueue(name, 1);
  return models.use(name, "tokenize", visit.signal);
}

/** The ids of a request's chat, whether or not they fit the context. */
export function tokensOf({ visit }: Exchange, served: ServedModel, request: AnswerRequest): Promise<number[]> {
  const options = { ...optionsFor(request, served), overflow: undefined, signal: visit.signal };
  return served.model.tokenize(request.prompts[0] as readonly ChatMessage[], options);
}
