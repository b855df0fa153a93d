import type { StateFormat } from "@plumbline/vocab/internal";
import { columnWords, hasScales, type State, VALUE_BYTES } from "../../backend/recurrence.js";
import { type CodedRows, Strided } from "./strided.js";

/**
 * A recurrent state on the GPU, in words: matrix after matrix, and so sequence after sequence. Neighbouring rows of a
 * column share words, so that a thread which owns four rows owns whole words. A matrix has its columns' first words
 * side by side, then their second, and last any scales.
 */
export class StateLayout {
  readonly words: Strided<"matrix" | "word" | "column">;
  readonly rowsPerWord: number;
  /** Which of a column's words is its scale, if it has one. */
  readonly scaleWord: number | undefined;

  constructor(
    private readonly shape: Pick<State, "of" | "height" | "columns">,
    private readonly format: StateFormat,
  ) {
    const word = columnWords(shape, format);
    this.words = new Strided({ matrix: 1, word, column: shape.columns });
    this.rowsPerWord = 4 / VALUE_BYTES[format];
    this.scaleWord = hasScales(shape, format) ? word - 1 : undefined;
  }

  /** With a row for each matrix. */
  get rows(): CodedRows {
    const { words, rowsPerWord, scaleWord } = this;
    const { height, columns } = this.shape;
    const codeAt = (matrix: number, index: number): number => {
      const row = Math.floor(index / columns);
      const word = words.offset({ matrix, word: Math.floor(row / rowsPerWord), column: index % columns });
      return word * rowsPerWord + (row % rowsPerWord);
    };
    const at = (matrix: number, index: number): number =>
      words.offset({ matrix, word: scaleWord as number, column: index % columns });
    const scales = scaleWord === undefined ? undefined : ({ format: "f32", at } as const);
    return { width: height * columns, codes: this.format, codeAt, scales };
  }
}
