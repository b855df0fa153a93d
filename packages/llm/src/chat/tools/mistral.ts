import { ascii, optional, repeat } from "../../grammar/worker/terms.js";
import { copyValue } from "./json.js";
import { listedCalls } from "./listed.js";
import type { TemplateInput, ToolSyntax } from "./syntax.js";

const [OPEN, ID, ARGUMENTS] = ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"];
const ID_LENGTH = 9;

/** Mistral's templates refuse any id that is not nine letters and digits, so the calls are numbered afresh. */
function renumbered(input: TemplateInput): TemplateInput {
  const ids = new Map<string, string>();
  function renumber(id: string): string {
    if (!ids.has(id)) ids.set(id, String(ids.size).padStart(ID_LENGTH, "call00000"));
    return ids.get(id) as string;
  }
  const messages = input.messages.map((message) => ({
    ...message,
    ...(message.tool_calls && { tool_calls: message.tool_calls.map((call) => ({ ...call, id: renumber(call.id) })) }),
    ...(message.tool_call_id && { tool_call_id: renumber(message.tool_call_id) }),
  }));
  return { ...input, messages };
}

/** Mistral 7B and Nemo: `[TOOL_CALLS][{"name": "f", "arguments": {"x": 1}}]`. */
export const mistralListed: ToolSyntax = {
  ...listedCalls(OPEN, ""),
  recognizes: (template) => template.includes(OPEN),
  adapt: renumbered,
};

/** Mistral Small 3.2 and later: `[TOOL_CALLS]f[ARGS]{"x": 1}` for each call. */
export const mistral: ToolSyntax = {
  recognizes: (template) => template.includes(OPEN) && template.includes(ARGUMENTS),
  markers: [OPEN, ID, ARGUMENTS],
  openings: () => [OPEN],
  call: ({ name }, values) => {
    const id = [ID, repeat(ascii("09", "az", "AZ"), ID_LENGTH, ID_LENGTH)];
    return [OPEN, name, optional(id), ARGUMENTS, values.jsonObject()];
  },
  calls: (call, most) => repeat(call, 1, most),
  *read(input, start) {
    yield* input.through(OPEN);
    const [name] = (yield* input.through(ARGUMENTS)).split(ID);
    yield* copyValue(input, start(name));
  },
  adapt: renumbered,
};
