import { type Chat, type Shape, variablesOf } from "./input.js";
import { type Dict, isDict, isList, type Value } from "./jinja/values.js";
import { dictOf, type Turn } from "./messages.js";
import { Recent } from "./recent.js";
import { renderBriefly } from "./render.js";

/** Words that no template has, so that each shows whether, and where, its part of a sample chat is printed. */
export const WORDS = {
  question: "qzxquestion",
  answer: "qzxanswer",
  thought: "qzxmusing",
  tool: "qzxtool",
  purpose: "qzxpurpose",
  first: "qzxfirst",
  second: "qzxsecond",
  result: "qzxresult",
} as const;

export const QUESTION: Turn = { role: "user", content: WORDS.question };
export const ANSWER: Turn = { role: "assistant", content: WORDS.answer };
export const FOLLOW_UP: Turn = { role: "user", content: "And then?" };

const typed = (type: string, more = {}): Dict => dictOf({ type, description: "A value.", ...more });
const properties = dictOf({
  text: typed("string"),
  count: typed("integer"),
  list: typed("array", { items: dictOf({ type: "string" }) }),
});

export const SAMPLE_TOOL = dictOf({
  type: "function",
  function: dictOf({
    name: WORDS.tool,
    description: WORDS.purpose,
    parameters: dictOf({ type: "object", properties, required: ["text"] }),
  }),
});

/** In alphabetical order, since some templates sort them. */
export function sampleArguments(text: string): Dict {
  return dictOf({ count: 7n, list: ["a"], text });
}

/** A question, a turn that calls the sample tool once for each text, and the results. */
export function sampleRound(texts: readonly string[], turn: Partial<Turn> = {}): Turn[] {
  const calls = texts.map((text, index) => ({
    id: `call_sample_${index}`,
    name: WORDS.tool,
    arguments: sampleArguments(text),
  }));
  const results = calls.map((answers) => ({ role: "tool", content: WORDS.result, answers }));
  return [QUESTION, { role: "assistant", content: "", calls, ...turn }, ...results];
}

export async function firstThat<Item>(
  items: readonly Item[],
  holds: (item: Item) => Promise<boolean>,
): Promise<Item | undefined> {
  for (const item of items) if (await holds(item)) return item;
  return undefined;
}

const ABRIDGED_LENGTH = 64;

/** The start of each text and list is enough to show what a template does with it, and keeps a probe quick. */
function abridged(value: Value): Value {
  if (typeof value === "string") return value.slice(0, ABRIDGED_LENGTH);
  if (isList(value)) return value.slice(0, 2).map(abridged);
  if (!isDict(value)) return value;
  return new Map([...value].slice(0, ABRIDGED_LENGTH).map(([key, item]) => [abridged(key), abridged(item)]));
}

const probes = new Recent<Probe>();

/** Finds out what a template does by giving it sample chats. Each question is asked of it once. */
export class Probe {
  readonly #source: string;
  readonly #variables: Dict;
  readonly #answers = new Map<unknown, Promise<unknown>>();

  private constructor(source: string, variables: Dict) {
    this.#source = source;
    this.#variables = variables;
  }

  static of(source: string, given: Dict): Probe {
    const variables = abridged(given) as Dict;
    const key = JSON.stringify(variables, (_key, each) =>
      isDict(each) ? [...each] : typeof each === "bigint" ? [String(each)] : each,
    );
    return probes.get(key + source, () => new Probe(source, variables));
  }

  /** The shape in which the template takes an ordinary chat. */
  shape(): Promise<Shape> {
    return this.ask(Probe.#findShape);
  }

  static async #findShape(probe: Probe): Promise<Shape> {
    const works = async (shape: Shape): Promise<boolean> =>
      (await probe.#render({ turns: [QUESTION, ANSWER, QUESTION], shape }))?.includes(WORDS.question) ?? true;
    return (await firstThat([{}, { contentAsParts: true }, { emptyReasoning: true }], works)) ?? {};
  }

  async #render(chat: Chat): Promise<string | undefined> {
    const variables = new Map([...this.#variables, ...(chat.variables ?? [])]);
    const outcome = await renderBriefly(this.#source, variablesOf({ ...chat, variables }));
    return typeof outcome === "object" ? "" : outcome;
  }

  /** The chat's text, which is empty if the template refuses it, and undefined if the template is too slow to probe. */
  async render(chat: Chat): Promise<string | undefined> {
    return this.#render({ ...chat, shape: { ...(await this.shape()), ...chat.shape } });
  }

  /** Whether all of these words reach the prompt. A template that is too slow to probe is taken at its word. */
  async prints(chat: Chat, ...words: string[]): Promise<boolean> {
    const text = await this.render(chat);
    return words.every((word) => text?.includes(word) ?? true);
  }

  ask<Answer>(question: (probe: Probe) => Promise<Answer>): Promise<Answer> {
    if (!this.#answers.has(question)) {
      const answer = question(this);
      this.#answers.set(question, answer);
      answer.catch(() => this.#answers.delete(question));
    }
    return this.#answers.get(question) as Promise<Answer>;
  }
}
