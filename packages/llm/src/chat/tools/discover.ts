import { type Chat, functionsOf, type Shape } from "../input.js";
import { toJson } from "../jinja/print.js";
import { dictOf } from "../messages.js";
import {
  ANSWER,
  FOLLOW_UP,
  firstThat,
  type Probe,
  QUESTION,
  SAMPLE_TOOL,
  sampleArguments,
  sampleRound,
  WORDS,
} from "../probe.js";
import { CallReader } from "./read.js";
import { type CallSyntax, openingsOf } from "./syntax.js";
import { PLAIN, SYNTAXES } from "./syntaxes.js";

/** What a template does with tools, calls and results. */
export interface ToolHabits {
  /** Puts a chat's tools where the template prints them. Absent if it has no place for them. */
  readonly place?: (chat: Chat) => Chat;
  /** Absent if the template has a syntax that is not known here. */
  readonly syntax?: CallSyntax;
  /** How it takes earlier calls. Absent if it prints none. */
  readonly shape?: Shape;
  readonly printsResults: boolean;
  readonly printsParallelCalls: boolean;
  /** Whether a turn with calls may have both text and reasoning. */
  readonly takesTextAndReasoning: boolean;
}

const PLACES: readonly ((chat: Chat) => Chat)[] = [
  (chat) => chat,
  // SmolLM3's first template has its own name for them.
  (chat) => {
    const named = dictOf({ xml_tools: functionsOf(chat).map((tool) => toJson(tool)) });
    return { ...chat, variables: new Map([...named, ...(chat.variables ?? [])]) };
  },
  // Phi-4-mini's finds them, as text, in a field of the system message.
  (chat) => {
    const [system, ...rest] =
      chat.turns[0].role === "system" ? chat.turns : [{ role: "system", content: "" }, ...chat.turns];
    const fields = new Map([...(system.fields ?? []), ["tools", toJson(functionsOf(chat))]]);
    return { ...chat, turns: [{ ...system, fields }, ...rest] };
  },
];

const SHAPES: readonly Shape[] = [
  {},
  { shortIds: true },
  { argumentsAsText: true },
  { noContent: true },
  { argumentsAsText: true, noContent: true },
];

const afterQuestion = (text: string): string => text.slice(text.lastIndexOf(WORDS.question));

/**
 * Whether a syntax reads the sample call back from the start of its turn. If something came first that an ordinary
 * answer does not have, the call would be inside markers that belong to another syntax.
 */
async function readsBack(syntax: CallSyntax, written: string, ordinary: string): Promise<boolean> {
  const starts = openingsOf(syntax, [WORDS.tool]).map((opening) => written.indexOf(opening));
  const start = Math.min(...starts.filter((at) => at >= 0));
  const before = written.slice(0, start).match(/[\p{L}_]+/gu) ?? [];
  if (start > written.length || !before.every((word) => ordinary.includes(word) || /think/i.test(word))) return false;
  const [call] = (await CallReader.load(syntax)).attempt().push(written.slice(start)).calls;
  const expected = JSON.stringify(JSON.parse(toJson(sampleArguments(WORDS.first))));
  return call?.name === WORDS.tool && JSON.stringify(JSON.parse(call.arguments)) === expected;
}

export async function findToolHabits(probe: Probe): Promise<ToolHabits> {
  const tools = [SAMPLE_TOOL];
  const asking = { turns: [QUESTION], tools };
  const place = await firstThat(PLACES, (each) => probe.prints(each(asking), WORDS.tool));
  const round = (shape: Shape | undefined, ...sample: Parameters<typeof sampleRound>): Chat => ({
    turns: sampleRound(...sample),
    tools,
    shape,
  });
  const shape = await firstThat(SHAPES, (each) => probe.prints(round(each, [WORDS.first]), WORDS.first));

  async function findSyntax(): Promise<CallSyntax | undefined> {
    const syntaxes = Object.values(SYNTAXES);
    if (!shape) {
      const listing = place && (await probe.render(place(asking)));
      return place ? syntaxes.find(({ announcement }) => announcement?.test(listing ?? "")) : PLAIN;
    }
    const written = afterQuestion((await probe.render(round(shape, [WORDS.first]))) ?? "");
    const answered = afterQuestion((await probe.render({ turns: [QUESTION, ANSWER, FOLLOW_UP], tools })) ?? "");
    return firstThat(syntaxes, (syntax) => readsBack(syntax, written, answered.split(WORDS.answer)[0]));
  }

  const explained = round(shape, [WORDS.first], { content: WORDS.answer, reasoning: WORDS.thought });
  return {
    place,
    shape,
    syntax: await findSyntax(),
    printsResults: await probe.prints(round(shape, [WORDS.first]), WORDS.result),
    printsParallelCalls: await probe.prints(round(shape, [WORDS.first, WORDS.second]), WORDS.first, WORDS.second),
    takesTextAndReasoning: await probe.prints(explained, WORDS.result),
  };
}
