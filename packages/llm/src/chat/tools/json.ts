import { optional, SPACE, type Term } from "../../grammar/worker/terms.js";
import type { Values } from "../../grammar/worker/values.js";
import type { Reader, Reading, Write } from "../reader.js";
import type { StartCall } from "./syntax.js";
import type { OfferedTool } from "./tool.js";

export const PYTHON_WORDS: Readonly<Record<string, string>> = { true: "True", false: "False", null: "None" };
const JSON_WORDS = Object.fromEntries(Object.entries(PYTHON_WORDS).map(([json, python]) => [python, json]));

/** `{"name": …, "arguments": …}`, which most families wrap in something of their own. */
export function jsonCall({ name }: OfferedTool, values: Values): Term {
  const gap = optional(" ");
  return ["{", SPACE, '"name":', gap, `"${name}",`, SPACE, '"arguments":', gap, values.jsonObject(), SPACE, "}"];
}

export function* readJsonCall(input: Reader, start: StartCall): Reading {
  yield* input.through('"name":');
  yield* input.through('"');
  const write = start(yield* input.through('"'));
  yield* input.through(":");
  yield* copyValue(input, write);
}

/** Passes on one value as it comes, with Python's words turned into JSON's. */
export function* copyValue(input: Reader, write: Write): Reading {
  yield* input.skipSpace();
  let depth = 0;
  do {
    const character = yield* input.peek();
    if (character === '"') yield* copyString(input, write);
    else if (/[\w-]/.test(character)) yield* copyWord(input, write);
    else write(yield* input.next());
    if ("[{".includes(character)) depth++;
    if ("]}".includes(character)) depth--;
  } while (depth > 0);
}

function* copyString(input: Reader, write: Write): Reading {
  write(yield* input.next());
  for (;;) {
    yield* input.copyUntil(['"', "\\"], write);
    const special = yield* input.next();
    write(special);
    if (special === '"') return;
    write(yield* input.next());
  }
}

/** A number, or a word such as `true`. */
function* copyWord(input: Reader, write: Write): Reading {
  let word = "";
  while (/[\w.+-]/.test(yield* input.peek())) word += yield* input.next();
  write(JSON_WORDS[word] ?? word);
}

/** JSON with a space after each comma and colon, as models were trained on it. `words` respells `true` and the like. */
export function spacedJson(value: unknown, words: Readonly<Record<string, string>> = {}): string {
  return JSON.stringify(value).replace(/"(?:[^"\\]|\\.)*"|[,:]|true|false|null/g, (part) =>
    part.length === 1 ? `${part} ` : (words[part] ?? part),
  );
}
