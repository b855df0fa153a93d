export function escapeRegExp(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

/** A pattern for the longest of these texts. It is a tree of prefixes, since some tokenizers have thousands of them. */
export function longestOf(texts: readonly string[]): string {
  const rests = new Map<string, string[]>();
  for (const text of texts) {
    if (text !== "") (rests.get(text[0]) ?? rests.set(text[0], []).get(text[0]))?.push(text.slice(1));
  }
  const branches = Array.from(rests, ([first, rest]) => escapeRegExp(first) + longestOf(rest));
  if (texts.includes("")) branches.push("");
  return branches.length === 1 ? branches[0] : `(?:${branches.join("|") || "(?!)"})`;
}

/** Each of a text's matches and each stretch between two, as they are asked for. */
export function* splitAround(text: string, matches: Iterable<RegExpExecArray>): Generator<string> {
  let end = 0;
  for (const { 0: match, index } of matches) {
    if (index > end) yield text.slice(end, index);
    if (match !== "") yield match;
    end = index + match.length;
  }
  if (end < text.length) yield text.slice(end);
}

const PART_LENGTH = 2048;

/** Cuts a long text into parts of a few thousand characters, each starting at a match of the global `start`. */
export function* partsOf(text: string, start: RegExp): Generator<string> {
  for (let from = 0; from < text.length; ) {
    start.lastIndex = from + PART_LENGTH;
    const to = start.exec(text)?.index ?? text.length;
    yield text.slice(from, to);
    from = to;
  }
}
