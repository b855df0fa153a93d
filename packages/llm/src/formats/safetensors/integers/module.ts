import { quote } from "../../../base/errors.js";
import { corrupt } from "../../../hub/files.js";
import { type Entry, expectLength, floatTensor, valueCount } from "../header.js";
import type { IntegerScheme } from "../scheme.js";
import type { IntegerMatrix } from "./carry.js";

/** The tensors of one quantized matrix. It notes which of them have been asked for. */
export class Module {
  readonly used: Set<Entry>;

  constructor(
    readonly name: string,
    readonly codes: Entry,
    readonly scheme: IntegerScheme,
    private readonly entries: ReadonlyMap<string, Entry>,
  ) {
    this.used = new Set([codes]);
    if (codes.shape.length < 2 || valueCount(codes.shape) === 0) {
      throw corrupt(codes.file, `has codes in ${quote(codes.name)}, which is not a matrix.`);
    }
    expectLength(codes, 4 * valueCount(codes.shape));
  }

  find(part: string): Entry | undefined {
    const entry = this.entries.get(`${this.name}.${part}`);
    if (entry) this.used.add(entry);
    return entry;
  }

  #require(part: string, shape: readonly number[]): Entry {
    const entry = this.find(part);
    if (entry && entry.shape.join() === shape.join()) return entry;
    const { bits, group } = this.scheme;
    const found = entry ? `${quote(entry.name)} of shape ${quote(entry.shape)}` : `no ${part} for ${quote(this.name)}`;
    const settings = `${bits} bits ${group ? `in groups of ${group}` : "with a scale a row"}`;
    throw corrupt(this.codes.file, `has ${found}; the config's ${settings} need ${quote(shape)}.`);
  }

  words(part: string, shape: readonly number[]): Entry {
    const entry = this.#require(part, shape);
    if (entry.dtype !== "I32")
      throw corrupt(entry.file, `has ${quote(entry.name)} as ${quote(entry.dtype)}; expected I32.`);
    expectLength(entry, 4 * valueCount(shape));
    return entry;
  }

  floats(part: string, shape: readonly number[]): Entry & { readonly type: IntegerMatrix["scaleType"] } {
    const entry = this.#require(part, shape);
    return { ...entry, type: floatTensor(entry).format as IntegerMatrix["scaleType"] };
  }

  /** How a row of `columns` values is grouped. */
  grouping(columns: number): { group: number; groups: number } {
    const { codes, scheme } = this;
    if (!Number.isInteger(columns)) {
      throw corrupt(
        codes.file,
        `has ${quote(codes.name)} of shape ${quote(codes.shape)}, which ${scheme.bits}-bit codes do not fill.`,
      );
    }
    const group = Math.min(scheme.group ?? columns, columns);
    return { group, groups: Math.ceil(columns / group) };
  }
}
