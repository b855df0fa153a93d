/** Tokenizing goes on this far past the context, so that a near miss is told by how much. */
const COUNTED_PAST = 1000;

/** The `most` to tokenize a text with, if it has to fit this context. */
export function countedUpTo(context: number): number {
  return context + COUNTED_PAST;
}

/** For a message about a text that does not fit: "has 33 tokens; the context holds 32". */
export function excessOf(tokens: number, context: number): string {
  const most = countedUpTo(context);
  return `has ${tokens > most ? `more than ${most}` : tokens} tokens; the context holds ${context}`;
}
