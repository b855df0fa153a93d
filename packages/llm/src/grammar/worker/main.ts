import type * as XGrammar from "@mlc-ai/web-xgrammar";
import type { ReplyShape } from "../../chat/shape.js";
import { answerCalls } from "../../workers/answer.js";
import { replyGrammar } from "./reply.js";
import { loadXGrammar } from "./xgrammar.js";

/** One request's place in its grammar is known by a number. A shape comes as JSON, which is also its key. */
export type Call =
  | { readonly open: number; readonly shape: string }
  | { readonly close: number }
  | { readonly ask: number; readonly written: readonly Uint8Array[]; readonly candidates: readonly Candidate[] };

/** Bytes that might come next, or the end of the answer. */
export type Candidate = Uint8Array | "end";

const MOST_KEPT = 32;
const END_TOKEN = 0;

const library = loadXGrammar();
/** Least recently used first. */
const compiled = new Map<string, XGrammar.CompiledGrammar>();
const matchers = new Map<number, XGrammar.GrammarMatcher>();

/**
 * Given a model's vocabulary, XGrammar would try every token in every state beforehand: half a second for each 30
 * characters of a `maxLength` at 49,000 tokens. So it is given none, and is asked about the few that get sampled.
 */
const compiling = library.then(async ({ TokenizerInfo, GrammarCompiler }) => {
  const vocabulary = await TokenizerInfo.createTokenizerInfo(["end"], "raw", false, 1, END_TOKEN);
  return GrammarCompiler.createGrammarCompiler(vocabulary, false);
});

async function compile(shape: string): Promise<XGrammar.CompiledGrammar> {
  const [{ Grammar }, compiler] = await Promise.all([library, compiling]);
  const source = await Grammar.fromEBNF(replyGrammar(JSON.parse(shape) as ReplyShape));
  const grammar = await compiler.compileGrammar(source);
  source.dispose();
  return grammar;
}

async function open(id: number, shape: string): Promise<void> {
  const { GrammarMatcher } = await library;
  const grammar = compiled.get(shape) ?? (await compile(shape));
  compiled.delete(shape);
  compiled.set(shape, grammar);
  matchers.set(id, await GrammarMatcher.createGrammarMatcher(grammar));
  if (compiled.size > MOST_KEPT) {
    const [[oldest, evicted]] = compiled;
    compiled.delete(oldest);
    evicted.dispose();
  }
}

function advance(matcher: XGrammar.GrammarMatcher, candidate: Candidate): boolean {
  // The binding takes bytes wherever it takes a string, and a token may be part of a character.
  return candidate === "end" ? matcher.acceptToken(END_TOKEN) : matcher._acceptString(candidate as unknown as string);
}

function ask(
  matcher: XGrammar.GrammarMatcher,
  written: readonly Uint8Array[],
  candidates: readonly Candidate[],
): boolean[] {
  for (const bytes of written) advance(matcher, bytes);
  return candidates.map((candidate) => {
    const fits = advance(matcher, candidate);
    if (fits) matcher.rollBack(1);
    return fits;
  });
}

answerCalls(async (call: Call) => {
  if ("open" in call) return open(call.open, call.shape);
  if ("ask" in call) return ask(matchers.get(call.ask) as XGrammar.GrammarMatcher, call.written, call.candidates);
  matchers.get(call.close)?.dispose();
  return matchers.delete(call.close);
});
