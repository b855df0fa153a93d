// The host's view of how the kernels lay out activations.
import { decodeValues, encodeValues } from "@plumbline/codecs";
import { roundUp } from "../../base/counting.js";
import type { PlannedNode } from "../../plan/plan.js";
import { BLOCK } from "../packing.js";
import type { Piece } from "../runner.js";
import { CODE_SCALE } from "./inputs.js";

/** One array of a value, such as its codes or its scales. */
interface Plane {
  readonly rowBytes: number;
  encode(row: Float32Array): ArrayBufferView;
}

interface Layout {
  /** Each has room for all of a stage's rows before the next starts. */
  readonly planes: readonly Plane[];
  /** A row's values, from its bytes of each plane. */
  decode(planes: Uint8Array[]): ArrayLike<number>;
}

function floatsOf({ buffer, byteOffset, length }: Uint8Array): Float32Array {
  return new Float32Array(buffer, byteOffset, length / 4);
}

/** Each of equal runs of the codes, times its scale. */
function scaled(codes: Int8Array | Float32Array, scales: Float32Array): Float64Array {
  const values = new Float64Array(codes);
  const run = codes.length / scales.length;
  for (let i = 0; i < values.length; i++) values[i] *= scales[Math.floor(i / run)];
  return values;
}

/** Whole quads, each with its middle values swapped. Doing it again undoes it. */
function crossed(values: Float32Array): Float32Array {
  const quads = new Float32Array(roundUp(values.length, 4));
  quads.set(values);
  for (let i = 1; i < quads.length; i += 4) [quads[i], quads[i + 1]] = [quads[i + 1], quads[i]];
  return quads;
}

function layoutOf({ op, width }: PlannedNode): Layout {
  if (op === "act_quant:int8/g32") {
    return {
      planes: [
        { rowBytes: width, encode: (row) => new Int8Array(row.map((value) => value / CODE_SCALE)) },
        { rowBytes: (4 * width) / BLOCK, encode: () => new Float32Array(width / BLOCK).fill(CODE_SCALE) },
      ],
      decode([codes, scaleBytes]) {
        return scaled(new Int8Array(codes), floatsOf(scaleBytes));
      },
    };
  }
  if (op === "act_quant:f16") {
    return {
      planes: [
        {
          rowBytes: 2 * roundUp(width, BLOCK),
          encode: (row) => encodeValues("f16", crossed(row.map((value) => value / 2))),
        },
        { rowBytes: 4, encode: () => Float32Array.of(2) },
      ],
      decode([halves, scaleBytes]) {
        return scaled(crossed(decodeValues("f16", halves)), floatsOf(scaleBytes));
      },
    };
  }
  return { planes: [{ rowBytes: 4 * width, encode: (row) => row }], decode: ([floats]) => floatsOf(floats) };
}

export function bytesOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength);
}

/** The first `rows` rows of a node's value, in a stage that has room for `maxRows`. */
export class StoredValue {
  readonly pieces: Piece[] = [];
  readonly #layout: Layout;

  constructor(node: PlannedNode, rows: number, maxRows: number) {
    this.#layout = layoutOf(node);
    let offset = 0;
    for (const { rowBytes } of this.#layout.planes) {
      this.pieces.push({ value: node.name, offset, bytes: rows * rowBytes });
      offset += maxRows * rowBytes;
    }
  }

  /** A row that is given more than once is encoded once. */
  encode(rows: readonly Float32Array[]): (Piece & { data: Uint8Array })[] {
    return this.#layout.planes.map(({ rowBytes, encode }, plane) => {
      const encoded = new Map([...new Set(rows)].map((row) => [row, bytesOf(encode(row))]));
      const data = new Uint8Array(this.pieces[plane].bytes);
      for (const [index, row] of rows.entries()) data.set(encoded.get(row) as Uint8Array, index * rowBytes);
      return { ...this.pieces[plane], data };
    });
  }

  decode(data: readonly ArrayBuffer[], row: number): ArrayLike<number> {
    const { planes, decode } = this.#layout;
    return decode(planes.map(({ rowBytes }, plane) => new Uint8Array(data[plane], row * rowBytes, rowBytes)));
  }
}
