import { isUtf8 } from "node:buffer";
import type { Model } from "@plumbline/llm";
import { z } from "zod";
import type { Endpoint, Exchange, Reply } from "../core/exchange.js";
import { FIELDS } from "../core/request.js";
import { modelForTokens, tokensOf } from "../core/tokens.js";
import { ApiError } from "../http/api-error.js";
import { lazyList } from "../http/json-text.js";
import { TOKENS } from "../http/parameters.js";
import { CHAT, chatRequestOf } from "./openai/chat-request.js";

const { messages, tools, chat_template_kwargs } = CHAT.schema.shape;
const CHAT_DEFAULTS = CHAT.schema.omit({ messages: true }).parse({});

/** llama.cpp's form has `content`, and vLLM's has `prompt` or `messages`. */
const TOKENIZE = {
  schema: z.object({
    model: FIELDS.model,
    content: z.string().optional(),
    add_special: z.boolean().default(false),
    with_pieces: z.boolean().default(false),
    prompt: z.string().optional(),
    add_special_tokens: z.boolean().default(true),
    messages: messages.optional(),
    tools,
    chat_template_kwargs,
  }),
  neutral: { parse_special: true, add_generation_prompt: true, return_token_strs: false },
};

const DETOKENIZE = { schema: z.object({ model: FIELDS.model, tokens: TOKENS }) };

async function withPieces(model: Model, ids: readonly number[]): Promise<object> {
  const distinct = [...new Set(ids)];
  const bytes = await model.tokenBytes(distinct);
  const pieces = new Map(distinct.map((id, index) => [id, bytes[index]]));
  return lazyList(ids, (id) => {
    const piece = Buffer.from(pieces.get(id) as Uint8Array);
    return { id, piece: isUtf8(piece) ? piece.toString() : [...piece] };
  });
}

async function tokenize(exchange: Exchange): Promise<Reply> {
  const body = await exchange.read(TOKENIZE);
  const text = body.content ?? body.prompt;
  if (text === undefined && !body.messages) {
    throw new ApiError(
      "missing_required_parameter",
      "content is missing.",
      "send content, prompt or messages.",
      "content",
    );
  }
  const served = await modelForTokens(exchange, body.model);
  const { model } = served;
  const addSpecialTokens = body.content === undefined ? body.add_special_tokens : body.add_special;
  const ids =
    text === undefined
      ? await tokensOf(exchange, served, chatRequestOf({ ...CHAT_DEFAULTS, ...body, messages: body.messages ?? [] }))
      : await model.tokenize(text, { addSpecialTokens, signal: exchange.visit.signal });
  const tokens = body.with_pieces ? await withPieces(model, ids) : lazyList(ids, (id) => id);
  return { tokens, count: ids.length, max_model_len: model.contextLength };
}

async function detokenize(exchange: Exchange): Promise<Reply> {
  const { model: name, tokens } = await exchange.read(DETOKENIZE);
  const text = await (await modelForTokens(exchange, name)).model.detokenize(tokens);
  return { content: text, prompt: text };
}

export const TOKEN_ENDPOINTS: Record<string, Endpoint> = {
  "/tokenize": { POST: tokenize, promptParam: "messages" },
  "/detokenize": { POST: detokenize },
};
