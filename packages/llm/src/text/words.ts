import { BertPreTokenizer, type PreTokenizer, SequencePreTokenizer, SplitPreTokenizer } from "@huggingface/tokenizers";
import { LlmError } from "../base/errors.js";
import { escapeRegExp, splitAround } from "./patterns.js";
import { isolate } from "./pre-tokenizers.js";
import type { Stage, TokenizerSpec } from "./spec.js";

/** A word is merged whole, in memory that is a hundred times its size. */
const MAX_RUN = 200_000;

const utf8 = new TextEncoder();

export function checkRun(length: number): void {
  if (length <= MAX_RUN) return;
  const problem = `The text has an unbroken run of length ${length} or more; the limit is ${MAX_RUN}.`;
  throw new LlmError("bad-prompt", problem, "break it into lines, or leave it out.");
}

/** `section` counts the stretches of the text between added tokens; some stages treat the first apart. */
type Split = (text: string, section: number) => Iterable<string>;

/** SentencePiece merges over the whole text. Where no token spans the start of a word, cutting there changes no id. */
function wordStarts({ alphabet, wholeWords, tokens }: TokenizerSpec): Stage[] {
  if (alphabet !== "sentencepiece" || wholeWords) return [];
  const joined = new Set(["▁"]);
  tokens.forEach((token) => {
    if (token.lastIndexOf("▁") > 0) for (const [, before] of token.matchAll(/([^▁])▁/gu)) joined.add(before);
  });
  const inner = [...joined].map(escapeRegExp).join("|");
  return [isolate(`[\\s\\S](?:[^▁]+|(?<=${inner})▁)*`)];
}

/** Like `matchAll`, but no search reads far past the longest word allowed, since a search cannot be paused. */
function* matchesOf(text: string, pattern: RegExp): Generator<RegExpExecArray> {
  for (let from = 0; from <= text.length; ) {
    const end = from + 2 * MAX_RUN;
    pattern.lastIndex = from;
    const match = pattern.exec(end < text.length ? text.slice(0, end) : text);
    // What starts near the end is looked for again, with more of the text in sight.
    if (end < text.length && (match?.index ?? end) >= from + MAX_RUN / 2) from = atCharacter(text, from + MAX_RUN / 2);
    else if (!match) return;
    else {
      checkRun(match[0].length);
      yield match;
      from = match[0] === "" ? atCharacter(text, match.index + 1) : match.index + match[0].length;
    }
  }
}

/** The position, or the next one if it is inside a surrogate pair. */
function atCharacter(text: string, position: number): number {
  return (text.codePointAt(position - 1) ?? 0) > 0xffff ? position + 1 : position;
}

function* textsOf(matches: Iterable<RegExpExecArray>): Generator<string> {
  for (const [match] of matches) if (match !== "") yield match;
}

/** The stages that find words by a pattern do so only as far as the words are asked for. */
function splitOf(stage: Stage): Split {
  const { tokenizers } = new SequencePreTokenizer({ type: "Sequence", pretokenizers: [stage] } as never);
  const run = tokenizers[0] as PreTokenizer;
  if (run instanceof BertPreTokenizer) return (text) => textsOf(matchesOf(text, run.pattern));
  if (run instanceof SplitPreTokenizer && run.pattern) {
    const { pattern } = run;
    if (stage.invert) return (text) => textsOf(matchesOf(text, pattern));
    if (stage.behavior === "Isolated") return (text) => splitAround(text, matchesOf(text, pattern));
  }
  return (text, section) => {
    if (stage.type === "ByteLevel" && text.length > MAX_RUN / 3)
      checkRun(utf8.encode(text.slice(0, 2 * MAX_RUN)).length);
    return run.pre_tokenize_text(text, { section_index: section });
  };
}

/** The pre-tokenizer: it cuts a text into the words that are then encoded one by one. */
export function wordSplitter(spec: TokenizerSpec): Split {
  const stages = [...spec.preTokenizers, ...wordStarts(spec)].map(splitOf);
  return function* words(text, section, depth = 0): Generator<string> {
    if (depth < stages.length) {
      for (const piece of stages[depth](text, section)) yield* words(piece, section, depth + 1);
    } else {
      checkRun(text.length);
      yield text;
    }
  };
}
