import { dictOf } from "./messages.js";
import { ANSWER, FOLLOW_UP, type Probe, QUESTION, SAMPLE_TOOL, sampleRound, WORDS } from "./probe.js";

/** The markers around a model's reasoning. */
export interface Markers {
  readonly open: string;
  readonly close: string;
  /** Those around the text for the user, if the model has any. An answer may then be several such parts. */
  readonly text?: {
    readonly opens: readonly string[];
    readonly closes: readonly string[];
    /** Whether there can be no text outside them. */
    readonly required?: boolean;
  };
}

/** How an answer may start with reasoning. */
export interface Reasoning extends Markers {
  /** Whether the prompt has opened it already. */
  readonly opened: boolean;
}

const HARMONY_NEXT = "<|end|><|start|>assistant";
const HARMONY_CHANNELS = ["final", "commentary", "final json", "final <|constrain|>json", "final <|constrain|>JSON"];
const MUSE_NEXT = "<|eom|><|start|>assistant";
const SOLAR_NEXT = "<|end|><|begin|>assistant";

/** Those that are not a plain pair of tags with "think" in their name. */
const MARKERS: Readonly<Record<string, Markers>> = {
  "gpt-oss": {
    open: "<|channel|>analysis<|message|>",
    close: HARMONY_NEXT,
    text: {
      opens: HARMONY_CHANNELS.map((channel) => `<|channel|>${channel}<|message|>`),
      closes: [HARMONY_NEXT, "<|return|>"],
      required: true,
    },
  },
  Muse: {
    open: "to=self<|message|>",
    close: MUSE_NEXT,
    text: { opens: ["to=user<|message|>"], closes: [MUSE_NEXT], required: true },
  },
  "Kimi K3": {
    open: "<|open|>think<|sep|>",
    close: "<|close|>think<|sep|>",
    text: { opens: ["<|open|>response<|sep|>"], closes: ["<|close|>response<|sep|><|close|>message<|sep|>"] },
  },
  "Gemma 4": { open: "<|channel>thought", close: "<channel|>" },
  Mistral: { open: "[THINK]", close: "[/THINK]" },
  Cohere: {
    open: "<|START_THINKING|>",
    close: "<|END_THINKING|>",
    text: { opens: ["<|START_RESPONSE|>", "<|START_TEXT|>"], closes: ["<|END_RESPONSE|>", "<|END_TEXT|>"] },
  },
  Solar: { open: "<|think|>", close: SOLAR_NEXT, text: { opens: ["<|content|>"], closes: [SOLAR_NEXT] } },
  Apriel: {
    open: "Here are my reasoning steps:",
    close: "[BEGIN FINAL RESPONSE]",
    text: { opens: [], closes: ["[END FINAL RESPONSE]"] },
  },
};

const THINK_TAG = /<\/?([\w:|]{0,16}think[\w:|]{0,16})>/g;
const USUAL: Markers = { open: "<think>", close: "</think>" };

/**
 * A template shows its markers in one of three ways: it prints them, around a turn's reasoning or in its instructions;
 * it ends the prompt with one; or it cuts an earlier answer at one.
 */
export async function findMarkers(probe: Probe): Promise<Markers | undefined> {
  const [on, off] = [true, false].map((thinking) => dictOf({ enable_thinking: thinking, thinking }));
  const reasoning = WORDS.thought;
  const chats = [
    { turns: [QUESTION], variables: on },
    { turns: [QUESTION], variables: off },
    { turns: [QUESTION, { ...ANSWER, reasoning }], variables: new Map([...on, ["add_generation_prompt", false]]) },
    { turns: sampleRound([WORDS.first], { reasoning }), tools: [SAMPLE_TOOL], variables: on },
  ];
  const texts: string[] = [];
  for (const chat of chats) texts.push((await probe.render(chat))?.trimEnd() ?? "");

  const tags = Array.from(texts.join("").matchAll(THINK_TAG), ([, name]) => name).slice(0, 16);
  const candidates = [...Object.values(MARKERS), ...tags.map((name) => ({ open: `<${name}>`, close: `</${name}>` }))];
  const shown = candidates.find(({ open, close, text: parts }: Markers) => {
    const endings = [open, ...(parts?.opens ?? [close])];
    return texts.some(
      (text) => (text.includes(open) && text.includes(close)) || endings.some((end) => text.endsWith(end)),
    );
  });
  if (shown) return shown;
  const content = USUAL.open + reasoning + USUAL.close + WORDS.answer;
  const text = await probe.render({ turns: [QUESTION, { ...ANSWER, content }, FOLLOW_UP] });
  return text?.includes(WORDS.answer) && !text.includes(reasoning) ? USUAL : undefined;
}

/**
 * What a rendered prompt leaves the model to do about reasoning. Some templates open it whatever they are told; with
 * thinking off, the prompt that is returned closes it again.
 */
export function settleReasoning(
  markers: Markers | undefined,
  rendered: string,
  thinking: boolean | undefined,
): { prompt: string; reasoning?: Reasoning } {
  if (!markers) return { prompt: rendered };
  const endsWith = (text: string, marker: string): boolean => text.trimEnd().endsWith(marker);
  const mustClose = thinking === false && endsWith(rendered, markers.open);
  const prompt = mustClose ? `${rendered}\n${markers.close}\n\n` : rendered;
  if (endsWith(prompt, markers.close) && !markers.text) return { prompt };
  return { prompt, reasoning: { ...markers, opened: endsWith(prompt, markers.open) } };
}
