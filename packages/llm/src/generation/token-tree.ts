import { isSpace, runAfter, SPACES } from "../grammar/syntax/threads.js";
import type { Tokenizer } from "../text/tokenizer.js";
import type { Steps } from "./masked-sampling.js";

export const QUOTE = 0x22;
const BACKSLASH = 0x5c;
/** The room that a token needs if it cannot go on with the text of a JSON string. */
const NEVER = 255;

/** How many characters these bytes add to a JSON string before any quote or escape. */
function roomNeeded(bytes: Uint8Array, start: number, end: number): number {
  if (bytes[start] === QUOTE) return NEVER;
  let [count, missing] = [0, 0];
  for (let at = start; at < end; at++) {
    const byte = bytes[at];
    const ones = Math.clz32(~(byte << 24));
    if (byte < 0x20 || missing > 0 !== (ones === 1) || byte > 0xf4 || byte >> 1 === 0x60) return NEVER;
    if (byte === QUOTE || byte === BACKSLASH) break;
    if (missing === 0) count++;
    missing = missing > 0 ? missing - 1 : Math.max(0, ones - 1);
  }
  return Math.min(count, NEVER - 1);
}

/** A list; or, where that would be longer, a mask in the form of `Span.allowed`. */
export type Tokens = readonly number[] | Uint32Array;

/** What lies along the white space that may follow a branch. */
export interface PastSpace {
  /** The tokens that end within it. */
  readonly ending: readonly number[];
  /** The branches from which some token goes on with something else. */
  readonly exits: readonly Branch[];
}

/** The tokens that start with the same `depth` bytes. */
export class Branch {
  /** Those that have no more. */
  readonly ending: number[] = [];
  readonly longer: number[] = [];
  // What the tree has worked out so far.
  children: Map<number, Branch> | undefined;
  rooms: { readonly needed: Uint8Array; readonly most: number } | undefined;
  byRoom: Map<number, Tokens> | undefined;
  byRun: Map<number, PastSpace> | undefined;

  constructor(readonly depth: number) {}
}

const trees = new WeakMap<Tokenizer, TokenTree>();

/** A trie of a vocabulary without its control tokens. It grows only where it is walked. */
export class TokenTree {
  readonly root = new Branch(0);
  /** Of a mask. */
  readonly words: number;
  /** All tokens' bytes in a row, and where each one's start. */
  #bytes = new Uint8Array(1024);
  readonly #starts: Int32Array;

  private constructor(size: number) {
    this.words = Math.ceil(size / 32);
    this.#starts = new Int32Array(size + 1);
  }

  /** Undefined until one has been built. */
  static of(tokenizer: Tokenizer): TokenTree | undefined {
    return trees.get(tokenizer);
  }

  static *build(tokenizer: Tokenizer, size: number): Steps<TokenTree> {
    const tree = new TokenTree(size);
    for (let token = 0; token < size && !trees.has(tokenizer); token++) {
      tree.#add(token, tokenizer.controls.has(token) ? new Uint8Array() : tokenizer.bytesOf(token));
      if (token % 256 === 0) yield;
    }
    if (!trees.has(tokenizer)) trees.set(tokenizer, tree);
    return trees.get(tokenizer) as TokenTree;
  }

  #add(token: number, bytes: Uint8Array): void {
    const start = this.#starts[token];
    this.#starts[token + 1] = start + bytes.length;
    if (bytes.length === 0) return;
    if (start + bytes.length > this.#bytes.length) {
      const grown = new Uint8Array(2 * (start + bytes.length));
      grown.set(this.#bytes);
      this.#bytes = grown;
    }
    this.#bytes.set(bytes, start);
    this.root.longer.push(token);
  }

  /** By their next byte. */
  childrenOf(branch: Branch): ReadonlyMap<number, Branch> {
    if (branch.children) return branch.children;
    const children = new Map<number, Branch>();
    for (const token of branch.longer) {
      const at = this.#starts[token] + branch.depth;
      let child = children.get(this.#bytes[at]);
      if (!child) {
        child = new Branch(branch.depth + 1);
        children.set(this.#bytes[at], child);
      }
      (at + 1 === this.#starts[token + 1] ? child.ending : child.longer).push(token);
    }
    branch.children = children;
    return children;
  }

  /** All of a branch's longer tokens. */
  under(branch: Branch): Tokens {
    return this.#selected(branch, NEVER);
  }

  /** Among them are all that go on, but not with a quote, in a JSON string with room for this many more characters. */
  fitting(branch: Branch, room: number): Tokens {
    branch.rooms ??= this.#roomsOf(branch);
    return this.#selected(branch, Math.min(room, branch.rooms.most));
  }

  /** A real vocabulary has hundreds of ways to write white space, which would each cost a step of the grammar. */
  pastSpace(branch: Branch, run: number): PastSpace {
    branch.byRun ??= new Map();
    const known = branch.byRun.get(run);
    if (known) return known;
    const past = { ending: [] as number[], exits: [] as Branch[] };
    const reached: [Branch, number][] = [[branch, run]];
    for (const [each, before] of reached) {
      const children = this.childrenOf(each);
      if (![...children.keys()].every(isSpace)) past.exits.push(each);
      for (const byte of SPACES) {
        const [child, after] = [children.get(byte), runAfter(before, byte)];
        if (!child || after === undefined) continue;
        past.ending.push(...child.ending);
        reached.push([child, after]);
      }
    }
    branch.byRun.set(run, past);
    return past;
  }

  #roomsOf({ longer, depth }: Branch): NonNullable<Branch["rooms"]> {
    const needed = new Uint8Array(longer.length);
    let most = 0;
    for (let index = 0; index < longer.length; index++) {
      needed[index] = roomNeeded(this.#bytes, this.#starts[longer[index]] + depth, this.#starts[longer[index] + 1]);
      if (needed[index] < NEVER) most = Math.max(most, needed[index]);
    }
    return { needed, most };
  }

  /** The longer tokens that need at most this room. */
  #selected(branch: Branch, room: number): Tokens {
    branch.byRoom ??= new Map();
    const known = branch.byRoom.get(room);
    if (known) return known;
    const { longer, rooms } = branch;
    const fits = (index: number): boolean => !rooms || rooms.needed[index] <= room;
    const bits = longer.length > this.words ? new Uint32Array(this.words) : undefined;
    for (let index = 0; bits && index < longer.length; index++)
      if (fits(index)) bits[longer[index] >> 5] |= 1 << longer[index];
    const tokens = bits ?? longer.filter((_, index) => fits(index));
    branch.byRoom.set(room, tokens);
    return tokens;
  }
}
