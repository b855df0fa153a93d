/** What joins the character before it in a grapheme. */
const EXTENDS = String.raw`[\p{Grapheme_Extend}\p{Mc}\p{Emoji_Modifier}\u200D\u0E33\u0EB3]`;
/** A grapheme, as far as one can be short enough to be replaced whole. */
const GRAPHEME = new RegExp(String.raw`\r\n|(?!${EXTENDS})[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]|[^]${EXTENDS}*`, "gu");
const LONGEST_WHOLE = 5;
const MOST_CACHED = 10_000;

const [encoder, decoder] = [new TextEncoder(), new TextDecoder("utf-8", { ignoreBOM: true })];

/**
 * SentencePiece's precompiled normalizer, applied as the Rust tokenizers do. The JavaScript library passes over the
 * model's map, and applies NFKC in its place.
 *
 * A map is the size of a double-array trie, the trie, and the texts that its leaves point to, each ending in a zero.
 */
export class CharacterMap {
  readonly #units: Uint32Array;
  readonly #texts: Uint8Array;
  readonly #cache = new Map<string, string>();

  /** `tokenizer.json` has the map in base64, and a GGUF as numbers. */
  constructor(map: string | readonly number[]) {
    const bytes =
      typeof map === "string" ? Uint8Array.from(atob(map), (byte) => byte.charCodeAt(0)) : Uint8Array.from(map);
    const size = bytes.length === 0 ? 0 : new DataView(bytes.buffer).getUint32(0, true);
    this.#units = size === 0 ? new Uint32Array() : new Uint32Array(bytes.buffer, 4, size / 4);
    this.#texts = bytes.subarray(4 + size);
  }

  normalize(text: string): string {
    return text.replace(GRAPHEME, (grapheme) => {
      const known = this.#cache.get(grapheme);
      if (known !== undefined) return known;
      const bytes = encoder.encode(grapheme);
      const whole = bytes.length <= LONGEST_WHOLE ? this.#replacement(bytes) : undefined;
      const mapped = whole ?? Array.from(grapheme, (each) => this.#replacement(encoder.encode(each)) ?? each).join("");
      if (this.#cache.size === MOST_CACHED) this.#cache.clear();
      if (bytes.length <= 2 * LONGEST_WHOLE) this.#cache.set(grapheme, mapped);
      return mapped;
    });
  }

  /** The text for the shortest key that these bytes start with. */
  #replacement(bytes: Uint8Array): string | undefined {
    const units = this.#units;
    let at = offsetOf(units[0]);
    for (const byte of bytes) {
      at ^= byte;
      const unit = units[at];
      if (byte === 0 || (unit & 0x800000ff) !== byte) return undefined;
      at ^= offsetOf(unit);
      if (!(unit & 0x100)) continue;
      const start = units[at] & 0x7fffffff;
      return decoder.decode(this.#texts.subarray(start, this.#texts.indexOf(0, start)));
    }
    return undefined;
  }
}

/** From a node to its children. */
function offsetOf(unit: number): number {
  return (unit >>> 10) << ((unit & 0x200) >>> 6);
}
