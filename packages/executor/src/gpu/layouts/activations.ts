import type { Format } from "@plumbline/vocab";
import { ceilDiv, roundUp } from "../../base/counting.js";
import { BLOCK } from "../packing.js";
import { type CodedRows, Strided } from "./strided.js";

/**
 * The order of a quad's values as f16. Weights come out of their bytes most cheaply in that order, and a matmul only
 * needs both operands to agree.
 */
export const HALF_LANES = [0, 2, 1, 3] as const;

/** The columns in a slab of f16 activations. Its rows are padded to whole tiles, which matrices are loaded from. */
export const SLAB = 16;
export const SLAB_ROWS = 128;

/** The bits of an `int15/g32` code that its first byte holds. */
export const LOW_BITS = 7;

/** The bytes in a code of an integer format; 0 for any other. */
export function planesOf(format: Format | undefined): number {
  return format === "int15/g32" ? 2 : Number(format === "int8/g32");
}

/**
 * A value on the GPU, in words: the codes of all the rows that its stage has room for, then their scales. `int8/g32`
 * has a scale for each block. So has `int15/g32`, whose block is its codes' low 7 bits and then the rest, a byte each.
 * `f16` has whole blocks, and one scale for a row; it lies slab by slab, so that a matrix of it is one run of memory. Any other format is held as f32.
 */
export class ActivationLayout {
  readonly codes: Strided<"slab" | "row" | "word">;
  readonly scales: Strided<"row" | "block">;

  constructor(
    private readonly format: Format | undefined,
    row: number,
    private readonly width: number,
  ) {
    const blocks = ceilDiv(width, BLOCK);
    const planes = planesOf(format);
    const [word, block] = planes > 0 ? [(planes * width) / 4, blocks] : [width, Number(format === "f16")];
    const slabs = { slab: (blocks * BLOCK) / SLAB, row: roundUp(row, SLAB_ROWS), word: SLAB / 2 };
    this.codes = new Strided(format === "f16" ? slabs : { slab: 1, row, word });
    this.scales = new Strided({ row, block }, this.codes.end);
  }

  /** From its start to the last word of this many rows. */
  bytesOf(row: number): number {
    const { codes, scales } = this;
    return 4 * (scales.end > scales.start ? scales.offset({ row, block: 0 }) : codes.offset({ slab: 0, row, word: 0 }));
  }

  get rows(): CodedRows {
    const { format, width } = this;
    const first = (row: number): number => this.codes.offset({ slab: 0, row, word: 0 });
    const scalesOf = (run: number): CodedRows["scales"] => ({
      format: "f32",
      at: (row, column) => this.scales.offset({ row, block: Math.floor(column / run) }),
    });
    if (format === "f16") {
      const codeAt = (row: number, i: number): number =>
        2 * this.codes.offset({ slab: Math.floor(i / SLAB), row, word: 0 }) + (i % SLAB) - (i % 4) + HALF_LANES[i % 4];
      return { width, codes: "f16", codeAt, scales: scalesOf(width) };
    }
    const planes = planesOf(format);
    if (planes === 0) return { width, codes: "f32", codeAt: (row, column) => first(row) + column };
    const codeAt = (row: number, i: number): number => 4 * first(row) + planes * (i - (i % BLOCK)) + (i % BLOCK);
    return { width, codes: "int8", codeAt, scales: scalesOf(BLOCK), ...(planes > 1 && { highAfter: BLOCK }) };
  }
}
