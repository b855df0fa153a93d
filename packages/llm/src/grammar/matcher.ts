import { LlmError } from "../base/errors.js";
import { compileValues } from "./compile.js";
import { shapesOf } from "./compiled.js";
import { begin, valuesIn } from "./syntax/terms.js";
import { END, expectedBy, runOf, stepAll, type Thread, threadsOf } from "./syntax/threads.js";
import type { Term } from "./terms.js";
import { MAX_CODE } from "./values/automaton.js";
import { metered, Overspent } from "./values/meter.js";

/** For one token. A step takes up to about a microsecond, and an ordinary token a few dozen. */
const MAX_STEPS = 50_000;
/** The lowest code point that takes this many continuation bytes. */
const FIRST_CODES = [0, 0x80, 0x800, 0x10000];
const CONTINUATIONS = Array.from({ length: 64 }, (_, bits) => 0x80 + bits);

/** The start of a UTF-8 character. */
interface Fragment {
  readonly bits: number;
  readonly missing: number;
  readonly lowest: number;
}

function fragmentAfter(fragment: Fragment | undefined, byte: number): Fragment | undefined {
  const ones = Math.clz32(~(byte << 24));
  if (fragment) {
    if (ones !== 1) return undefined;
    return { bits: fragment.bits * 64 + (byte & 63), missing: fragment.missing - 1, lowest: fragment.lowest };
  }
  return ones < 2 || ones > 4
    ? undefined
    : { bits: byte & (0x7f >> ones), missing: ones - 1, lowest: FIRST_CODES[ones - 1] };
}

function isPlain(byte: number): boolean {
  return byte >= 0x20 && byte < 0x80 && byte !== 0x22 && byte !== 0x5c;
}

function limited<Result>(work: () => Result): Result {
  try {
    return metered(MAX_STEPS, work);
  } catch (cause) {
    // Comparing deeply nested items for `uniqueItems` can exhaust the stack.
    if (!(cause instanceof Overspent || cause instanceof RangeError)) throw cause;
    const problem = `Checking one token against the schema takes more than the limit of ${MAX_STEPS} steps.`;
    throw new LlmError("bad-schema", problem, "use fewer alternatives, or give long lists a maxItems.");
  }
}

/** A place in a grammar, from which the text can be completed. It never changes. */
export class Matcher {
  #sureRoom: number | undefined;

  constructor(
    private readonly threads: readonly Thread[],
    private readonly fragment?: Fragment,
  ) {}

  /** Whether the text may end here. */
  get isComplete(): boolean {
    return !this.fragment && this.threads.includes(END);
  }

  /** How far the preferred reading is from a plain spelling. Undefined outside numbers and unusual strings. */
  get detour(): number | undefined {
    return this.threads[0].detour?.();
  }

  /** Whether every reading is in a number that only an unusual ending can save, as `19.99` is for an integer. */
  get isStranded(): boolean {
    return this.threads.every((thread) => thread.isStranded?.());
  }

  /** All the bytes that might come next, if they are few. */
  get nextBytes(): readonly number[] | undefined {
    if (this.fragment) return CONTINUATIONS;
    const characters = limited(() => expectedBy(this.threads));
    if (characters === undefined) return undefined;
    const bytes: number[] = [];
    for (let index = 0; index < characters.length; index++) {
      const code = characters.charCodeAt(index);
      if (code >= 0x80) return undefined;
      if (!bytes.includes(code)) bytes.push(code);
    }
    return bytes;
  }

  /** The run of white space that it is in, for `runAfter`, if more of that changes nothing else about what may follow. */
  get run(): number | undefined {
    return this.fragment ? undefined : limited(() => runOf(this.threads));
  }

  /** If every reading is inside a JSON string that takes any text, at least as many characters as there is room for. */
  get room(): number | undefined {
    if (this.fragment || !this.threads[0].room) return undefined;
    const rooms = this.threads.map((thread) => thread.room?.());
    return rooms.includes(undefined) ? undefined : Math.max(...(rooms as number[]));
  }

  /** Whether these bytes may come next. Inside a string that is mostly plain to see, without a step. */
  takes(bytes: Uint8Array): boolean {
    this.#sureRoom ??= this.fragment
      ? 0
      : this.threads.reduce((room, each) => Math.max(room, each.sureRoom?.() ?? 0), 0);
    return (bytes.length <= this.#sureRoom && bytes.every(isPlain)) || this.after(bytes) !== undefined;
  }

  /** The place after these bytes, if they may come next. */
  after(bytes: Uint8Array): Matcher | undefined {
    return limited(() => this.#after(bytes));
  }

  #after(bytes: Uint8Array): Matcher | undefined {
    let { threads, fragment } = this;
    for (let index = 0; index < bytes.length; index++) {
      const byte = bytes[index];
      if (byte < 0x80 && !fragment) threads = stepAll(threads, byte);
      else {
        fragment = fragmentAfter(fragment, byte);
        if (!fragment) return undefined;
        const span = 64 ** fragment.missing;
        const low = Math.max(fragment.bits * span, fragment.lowest);
        const high = Math.min((fragment.bits + 1) * span - 1, MAX_CODE);
        if (low > high || (low >= 0xd800 && high < 0xe000)) return undefined;
        if (fragment.missing > 0) threads = threads.filter((thread) => thread.admits?.(low, high));
        else [threads, fragment] = [stepAll(threads, low), undefined];
      }
      if (threads.length === 0) return undefined;
    }
    return new Matcher(threads, fragment);
  }
}

/** The start of a grammar. */
export async function compile(term: Term, signal?: AbortSignal): Promise<Matcher> {
  await compileValues(valuesIn(term), signal);
  return new Matcher(threadsOf(begin(term, END, shapesOf)));
}

export async function matches(term: Term, text: string): Promise<boolean> {
  let matcher: Matcher | undefined = await compile(term);
  for (const byte of new TextEncoder().encode(text)) matcher = matcher?.after(Uint8Array.of(byte));
  return matcher?.isComplete ?? false;
}
