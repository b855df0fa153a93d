import { type Dialect, type Inquiry, unixTime } from "../../core/exchange.js";
import type { Listed } from "../../core/models.js";
import { chatCompletions } from "./chat-completions.js";
import { completions } from "./completions.js";
import { embeddings } from "./embeddings.js";
import { errorBody } from "./errors.js";

/** Anthropic's list has the same path, so its clients get its fields too. */
function describe({ name, modified }: Listed, { c, models }: Inquiry): object {
  const context = models.resident(name)?.served.model.contextLength;
  const anthropic = c.req.header("anthropic-version") && {
    type: "model",
    display_name: name,
    created_at: new Date(modified).toISOString(),
    max_input_tokens: context ?? null,
  };
  return {
    id: name,
    object: "model",
    created: unixTime(modified),
    owned_by: "plumbline",
    max_model_len: context,
    ...anthropic,
  };
}

async function listModels(inquiry: Inquiry): Promise<object> {
  const listed = await inquiry.models.list();
  const data = listed.map((each) => describe(each, inquiry));
  return { object: "list", data, has_more: false, first_id: listed[0]?.name, last_id: listed.at(-1)?.name };
}

export const OPENAI: Dialect = {
  endpoints: {
    "/v1/chat/completions": { POST: chatCompletions, promptParam: "messages" },
    "/v1/completions": { POST: completions, promptParam: "prompt" },
    "/v1/embeddings": { POST: embeddings, promptParam: "input" },
    "/v1/models": { GET: listModels },
    "/v1/models/:name{.+}": {
      GET: async (inquiry) => describe(await inquiry.models.named(inquiry.c.req.param("name") as string), inquiry),
    },
  },
  errorBody,
};
