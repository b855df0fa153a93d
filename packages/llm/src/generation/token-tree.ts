import type { Tokenizer } from "../text/tokenizer.js";
import type { Steps } from "./masked-sampling.js";

const [QUOTE, BACKSLASH] = [0x22, 0x5c];
/** The room that a token needs if no JSON string can hold it. */
const NEVER = 255;

/** How many characters a token adds to a JSON string before any quote or escape. */
function roomNeeded(bytes: Uint8Array): number {
  let [count, missing] = [0, 0];
  for (const byte of bytes) {
    const ones = Math.clz32(~(byte << 24));
    if (byte < 0x20 || missing > 0 !== (ones === 1) || byte > 0xf4 || byte >> 1 === 0x60) return NEVER;
    if (byte === QUOTE || byte === BACKSLASH) break;
    if (missing === 0) count++;
    missing = missing > 0 ? missing - 1 : Math.max(0, ones - 1);
  }
  return Math.min(count, NEVER - 1);
}

/** The tokens that start with the same `depth` bytes. */
export class Branch {
  /** Those that have no more. */
  readonly ending: number[] = [];
  readonly longer: number[] = [];
  children: Map<number, Branch> | undefined;

  constructor(
    readonly id: number,
    readonly depth: number,
  ) {}
}

const trees = new WeakMap<Tokenizer, TokenTree>();

/** A trie of a vocabulary without its control tokens. It grows only where it is walked. */
export class TokenTree {
  readonly root = new Branch(0, 0);
  readonly #rooms: Uint8Array;
  /** All tokens' bytes in a row, and where each one's start. */
  #bytes = new Uint8Array(1024);
  readonly #starts: Int32Array;
  #branches = 1;
  /** The most room that any token needs. */
  longest = 0;

  private constructor(readonly size: number) {
    this.#rooms = new Uint8Array(size).fill(NEVER);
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
    this.#rooms[token] = roomNeeded(bytes);
    if (this.#rooms[token] < NEVER) this.longest = Math.max(this.longest, this.#rooms[token]);
  }

  /** By their next byte. */
  childrenOf(branch: Branch): ReadonlyMap<number, Branch> {
    if (branch.children) return branch.children;
    const children = new Map<number, Branch>();
    for (const token of branch.longer) {
      const at = this.#starts[token] + branch.depth;
      const child = children.get(this.#bytes[at]) ?? new Branch(this.#branches++, branch.depth + 1);
      children.set(this.#bytes[at], child);
      (at + 1 === this.#starts[token + 1] ? child.ending : child.longer).push(token);
    }
    branch.children = children;
    return children;
  }

  /** Among them are all that a JSON string with room for this many more characters can go on with. */
  fitting(room: number): number[] {
    const most = Math.min(room, this.longest);
    return this.root.longer.filter((token) => this.#rooms[token] <= most);
  }
}
