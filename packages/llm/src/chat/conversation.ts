import { LlmError, quote } from "../base/errors.js";
import { inSlices } from "../base/slices.js";
import { type Chat, variablesOf } from "./input.js";
import type { Dict } from "./jinja/values.js";
import { dictOf } from "./messages.js";
import { Probe } from "./probe.js";
import { findMarkers, type Reasoning, settleReasoning } from "./reasoning.js";
import { render } from "./render.js";
import { alternating, fitInstructions, withoutSystem } from "./roles.js";
import { templateError } from "./template.js";
import { findToolHabits, functionsOf } from "./tools/discover.js";
import { fitTools, flattened, withDescriptions } from "./tools/offer.js";
import type { CallSyntax } from "./tools/syntax.js";
import { noToolSupport } from "./tools/tool.js";

export interface RenderedChat {
  readonly prompt: string;
  readonly reasoning?: Reasoning;
  readonly syntax?: CallSyntax;
}

/** The chat as it is, and then ever plainer, for a template that refuses it. */
async function* formsOf(chat: Chat, syntax: CallSyntax | undefined): AsyncGenerator<Chat> {
  yield chat;
  const described = withDescriptions(chat);
  yield described;
  yield { ...described, turns: alternating(chat.turns) };
  const turns = await inSlices(flattened(chat.turns, syntax));
  yield { ...described, turns };
  yield { ...described, turns: withoutSystem(turns) };
}

async function renderSomeForm(source: string, chat: Chat, syntax: CallSyntax | undefined): Promise<string> {
  const names = functionsOf(chat).map((tool) => tool.get("name") as string);
  let firstError: LlmError | undefined;
  for await (const form of formsOf(chat, syntax)) {
    const outcome = await render(source, variablesOf(form));
    if (typeof outcome === "string") {
      if (names.every((name) => outcome.includes(name))) return outcome;
      firstError ??= noToolSupport("leaves the tools out of this chat");
    } else if ("failure" in outcome) firstError ??= templateError("failed", outcome.failure);
    else {
      const problem = `The chat template refuses these messages: ${quote(outcome.refusal)}.`;
      firstError ??= new LlmError("bad-prompt", problem, "change them as it says.");
    }
  }
  throw firstError;
}

/** The prompt that transformers would give, unless the template would refuse the chat or drop part of it. */
export async function renderChat(
  source: string,
  { variables = new Map(), turns, tools }: Chat,
  thinking: boolean | undefined,
): Promise<RenderedChat> {
  const probe = Probe.of(source, variables);
  const switches: Dict = dictOf({ enable_thinking: thinking, thinking });
  const chat = {
    turns: await fitInstructions(turns, probe),
    tools,
    variables: new Map([...variables, ...switches]),
    shape: await probe.shape(),
  };
  const usesTools = tools !== undefined || turns.some(({ calls, answers }) => calls || answers);
  const habits = usesTools ? await probe.ask(findToolHabits) : undefined;
  const text = await renderSomeForm(source, habits ? await inSlices(fitTools(chat, habits)) : chat, habits?.syntax);
  return { ...settleReasoning(await probe.ask(findMarkers), text, thinking), syntax: habits?.syntax };
}
