import { Ajv2020 } from "ajv/dist/2020.js";
import formats from "ajv-formats";
import { compile, type Matcher, matches } from "../../src/grammar/matcher.js";
import { type Term, value } from "../../src/grammar/terms.js";

const ajv = formats.default(new Ajv2020({ strict: false, strictNumbers: true, logger: false }));
const EVERY_BYTE = Array.from({ length: 256 }, (_, byte) => Uint8Array.of(byte));
const CLOSERS = [...'"]}'].map((character) => character.charCodeAt(0));

/** The verdict of a validator that shares no code with ours. */
export function isValid(schema: object, json: string): boolean {
  return ajv.validate(schema, JSON.parse(json));
}

export function allows(schema: object, text: string, options = {}): Promise<boolean> {
  return matches(value(schema, options), text);
}

export async function after(schema: object, prefix: string): Promise<Matcher | undefined> {
  return (await compile(value(schema))).after(new TextEncoder().encode(prefix));
}

/**
 * A text of the grammar, a random byte at a time. It throws at a dead end, and gives undefined if it runs long.
 * Bytes of `liked` are taken more often.
 */
export async function wander(term: Term, random: (below: number) => number, liked = ""): Promise<string | undefined> {
  let matcher = await compile(term);
  const written: number[] = [];
  const text = (): string => new TextDecoder("utf-8", { ignoreBOM: true }).decode(Uint8Array.from(written));
  const fits = (byte: number): boolean => matcher.after(EVERY_BYTE[byte]) !== undefined;
  function pick(bytes: number[]): number | undefined {
    while (bytes.length > 0) {
      const [byte] = bytes.splice(random(bytes.length), 1);
      if (fits(byte)) return byte;
    }
  }
  while (written.length < 400) {
    const solid = [...EVERY_BYTE.keys()].filter((byte) => byte > 32);
    const favourites = random(60) < written.length ? [...CLOSERS] : random(4) > 0 ? [...Buffer.from(liked)] : [];
    const byte = pick(favourites) ?? pick(solid) ?? (matcher.isComplete ? undefined : pick([...EVERY_BYTE.keys()]));
    if (matcher.isComplete && (byte === undefined || random(3) === 0)) return text();
    if (byte === undefined) throw new Error(`A dead end after ${text()}`);
    written.push(byte);
    matcher = matcher.after(EVERY_BYTE[byte]) as Matcher;
  }
}
