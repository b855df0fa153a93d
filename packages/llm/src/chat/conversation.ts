import { LlmError, quote } from "../base/errors.js";
import { inSlices } from "../base/slices.js";
import type { Processor } from "../images/read-processor.js";
import { formsWithImages, marksIn } from "./images.js";
import { type Chat, functionsOf, variablesOf } from "./input.js";
import type { Dict } from "./jinja/values.js";
import { dictOf } from "./messages.js";
import { Probe } from "./probe.js";
import { findMarkers, type Reasoning, settleReasoning } from "./reasoning.js";
import { render } from "./render.js";
import { alternating, fitInstructions, withoutSystem } from "./roles.js";
import { templateError } from "./template.js";
import type { CallSyntax } from "./tools/syntax.js";
import { noToolSupport } from "./tools/tool.js";

export interface RenderedChat {
  readonly prompt: string;
  /** The mark of the image that each placeholder in it stands for. */
  readonly marks: readonly number[];
  readonly reasoning?: Reasoning;
  readonly syntax?: CallSyntax;
}

/** The chat as it is, and then ever plainer, for a template that refuses it. */
async function* formsOf(chat: Chat, syntax: CallSyntax | undefined): AsyncGenerator<Chat> {
  yield chat;
  const { flattened, withDescriptions } = await import("./tools/on-use.js");
  const described = withDescriptions(chat);
  yield described;
  yield { ...described, turns: alternating(chat.turns) };
  const turns = await inSlices(flattened(chat.turns, syntax));
  yield { ...described, turns };
  yield { ...described, turns: withoutSystem(turns) };
}

async function renderSomeForm(
  source: string,
  chat: Chat,
  syntax: CallSyntax | undefined,
  processor: Processor | undefined,
): Promise<{ text: string; marks: number[] }> {
  const names = functionsOf(chat).map((tool) => tool.get("name") as string);
  let firstError: LlmError | undefined;
  for await (const plain of formsOf(chat, syntax)) {
    const marks = processor ? marksIn(plain) : [];
    for (const form of processor ? formsWithImages(plain, processor) : [plain]) {
      const outcome = await render(source, variablesOf(form));
      if (typeof outcome === "string") {
        if (!names.every((name) => outcome.includes(name)))
          firstError ??= noToolSupport("leaves the tools out of this chat");
        else if (!processor || outcome.split(processor.placeholder).length === marks.length + 1)
          return { text: outcome, marks };
        else {
          const problem = "The chat template does not print each of these messages' images once.";
          firstError ??= new LlmError("bad-prompt", problem, "put the images in the user's messages.");
        }
      } else if ("failure" in outcome) firstError ??= templateError("failed", outcome.failure);
      else {
        const problem = `The chat template refuses these messages: ${quote(outcome.refusal)}.`;
        firstError ??= new LlmError("bad-prompt", problem, "change them as it says.");
      }
    }
  }
  throw firstError;
}

/** The prompt that transformers would give, unless the template would refuse the chat or drop part of it. */
export async function renderChat(
  source: string,
  { variables = new Map(), turns, tools }: Chat,
  thinking: boolean | undefined,
  processor?: Processor,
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
  const tooling = usesTools ? await import("./tools/on-use.js") : undefined;
  const habits = tooling && (await probe.ask(tooling.findToolHabits));
  const fitted = habits ? await inSlices(tooling.fitTools(chat, habits)) : chat;
  const { text, marks } = await renderSomeForm(source, fitted, habits?.syntax, processor);
  return { ...settleReasoning(await probe.ask(findMarkers), text, thinking), marks, syntax: habits?.syntax };
}
