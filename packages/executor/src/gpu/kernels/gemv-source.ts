import { type BufferRef, wgsl } from "@plumbline/ir";
import { ceilDiv, times } from "../../base/counting.js";
import { planesOf } from "../layouts/activations.js";
import { BLOCK } from "../packing.js";
import type { Io } from "../site.js";
import {
  type CodeBlock,
  type Floats,
  inputRun,
  loadCodeBlock,
  QUADS,
  quantizeAs,
  storeQuantized,
  vectorOf,
} from "./activations.js";
import { addDot, type F32, ifBelow, isNonFinite, lanesOf, magnitudeBits, type Quad, type U32 } from "./arithmetic.js";
import { outputRow } from "./batch.js";
import { codeSums } from "./block-dot.js";
import { foldOver, sumOver } from "./loops.js";
import type { PostNorm, Projection, Rows } from "./projection.js";
import { addNormed, inverseRms, rowThreads } from "./row-sums.js";

const { bitcast, f32, max, min, u32, vec4u } = wgsl;

/** Where a gemv gets its activations: from an input, or from a norm of its own. */
export interface Source {
  codes(row: U32, block: U32): CodeBlock;
  floats(row: U32, block: U32): Quad[];
}

const SQUARE_PARTS = 16;

export function inputSource(io: Io, { source, columns, act }: Projection): Source {
  const reach = QUADS * ceilDiv(columns, BLOCK);
  return {
    codes: (row, block) => loadCodeBlock(io, source, row, columns, block, act),
    floats(row, block) {
      const x = inputRun(io, source, row, columns);
      return times(QUADS, (quad) => io.k.let("x", x.quad(block.mul(QUADS).add(quad), reach)));
    },
  };
}

/** The floats that `summedSource` borrows. */
export function summedFloats({ columns }: Projection, rows: number): number {
  return 2 * rows * ceilDiv(columns, BLOCK);
}

/**
 * Weights with offsets need the sum of each block's codes. This works each out once for the workgroup, where the eight
 * threads of a slice would each repeat it, and keeps it in `spare` with the block's scale.
 */
export function summedSource(
  io: Io,
  projection: Projection,
  threads: number,
  share: Rows,
  rows: readonly U32[],
  spare: BufferRef<"f32">,
): Source {
  const { k } = io;
  const input = inputSource(io, projection);
  const blocks = ceilDiv(projection.columns, BLOCK);
  const count = rows.length * blocks;
  const stores = times(ceilDiv(count, threads), (round) => {
    const [wanted, reach] = [k.localIndex.add(round * threads), (round + 1) * threads];
    const item = k.let("item", reach > count ? min(wanted, count - 1) : wanted);
    const { codes, scale } = input.codes(share.input(item.div(blocks)), item.mod(blocks));
    return () =>
      ifBelow(k, wanted, count, reach, () => {
        spare.store(item.mul(2), scale);
        spare.store(item.mul(2).add(1), f32(codeSums(k, codes.flatMap(lanesOf), 1)[0]));
      });
  });
  for (const store of stores) store();
  k.barrier();
  return {
    ...input,
    codes(row, block) {
      const first = k.let("summed", block.add(rows.indexOf(row) * blocks).mul(2));
      const [scale, total] = [k.let("codeScale", spare.at(first)), k.let("codeTotal", spare.at(first.add(1)))];
      return { codes: input.codes(row, block).codes, scale, total };
    },
  };
}

export function hasNorms({ norm, postNorm }: Projection): boolean {
  return norm !== undefined || postNorm !== undefined;
}

/** Workgroup memory that `normSource` takes, beyond the spare floats that it borrows. */
export function normBytes({ columns, act }: Projection, threads: number): number {
  return (
    ceilDiv(columns, BLOCK) * (act === "f32" ? 4 * BLOCK : planesOf(act) * BLOCK + 4) +
    4 * (threads + SQUARE_PARTS) +
    64
  );
}

/**
 * Declares the memory for an RMS norm of one row, and returns what computes it, to the bit as the row kernel does.
 * Dividing by the root mean square changes no code, only the scales, so quantizing does not wait for that sum.
 * `spare` holds a float for each quad, and is free again afterwards.
 */
export function normSource(
  io: Io,
  { source, columns, act, gathers, postNorm, norm, converted, quantizes }: Projection,
  threads: number,
  spare: BufferRef<"f32">,
): () => Source {
  const { k } = io;
  const t = k.localIndex;
  const blocks = ceilDiv(columns, BLOCK);
  const quads = blocks * QUADS;
  const rounds = ceilDiv(quads, threads);
  // The row kernel's threads, of which each of these may stand for several.
  const summers = rowThreads(columns, io.site.capabilities);
  const squares = k.workgroup("squares", "f32", summers + SQUARE_PARTS);
  const floats = act === "f32" ? k.workgroup("normed", "vec4f", quads) : undefined;
  const planes = planesOf(act);
  const codes = floats ? undefined : k.workgroup("normedCodes", "u32", planes * quads + blocks);
  const codeWord = (block: U32, word: U32 | number): U32 => block.mul(planes * QUADS).add(word);
  const scaleWord = (block: U32): U32 => block.add(planes * quads);
  const quadIn = (round: number): U32 => t.add(round * threads);
  const columnTotal = (column: U32): U32 => column.add(summers);
  const eachQuad = (body: (quad: U32, round: number) => void): void => {
    for (let round = 0; round < rounds; round++) {
      const quad = quadIn(round);
      ifBelow(k, quad, quads, (round + 1) * threads, () => body(quad, round));
    }
  };

  /** Each thread's quads of a row, zero past its end. */
  const ownQuads = (name: string, row: Floats): Quad[] =>
    times(rounds, (round) => k.let(name, row.quad(quadIn(round), (round + 1) * threads)));

  // A sum of squares takes these three steps, with a barrier after each of the first two.
  const storeSquares = (own: readonly Quad[]): void => {
    for (let first = 0; first < summers; first += threads) {
      const share = own.filter((_, round) => (round * threads) % summers === first);
      squares.store(
        t.add(first),
        share.reduce((sum, values) => addDot(sum, values, values), f32(0)),
      );
    }
  };
  const sumColumns = (): void =>
    k.if(t.lt(SQUARE_PARTS), () => {
      const column = sumOver(io, "column", summers / SQUARE_PARTS, (i) => squares.at(t.add(i.mul(SQUARE_PARTS))));
      squares.store(columnTotal(t), column);
    });
  const factorOf = ({ epsilon }: { readonly epsilon: number }): F32 => {
    const total = sumOver(io, "squareSum", SQUARE_PARTS, (i) => squares.at(columnTotal(i)));
    return inverseRms(io, total, columns, epsilon);
  };

  /** Every workgroup works out residual + N(x)·w for itself, and the first stores it. */
  const addToResidual = (x: readonly Quad[], { norm, residual, scale, output }: PostNorm): Quad[] => {
    const weight = ownQuads("postWeight", vectorOf(io, norm.weight));
    const stream = ownQuads("stream", inputRun(io, residual, u32(0), columns));
    const gain = scale && k.let("gain", vectorOf(io, scale.weight).at(u32(0)));
    storeSquares(x);
    k.barrier();
    sumColumns();
    k.barrier();
    const factor = factorOf(norm);
    const sums = x.map((values, round) => {
      const sum = addNormed(values.mul(weight[round]), factor, stream[round]);
      return k.let("added", gain ? sum.mul(gain) : sum);
    });
    if (!output) return sums;
    // A group's outputs share a binding, whose elements are those of the matmuls' results.
    const element = quantizes ? "u32" : "f32";
    const { buffer, start } = io.output(output, element);
    k.if(k.workgroupId.x.eq(0), () =>
      eachQuad((quad, round) => {
        for (const [lane, value] of lanesOf(sums[round]).entries()) {
          const column = quad.mul(4).add(lane);
          ifBelow(k, column, columns, 4 * quads, () => buffer.store(column.add(start), bitcast(element, value)));
        }
      }),
    );
    return sums;
  };

  return () => {
    const x = ownQuads("raw", inputRun(io, source, gathers ? outputRow(io, u32(0)).row : u32(0), columns));
    const weight = norm && ownQuads("weight", vectorOf(io, norm.weight));
    const raw = postNorm ? addToResidual(x, postNorm) : x;
    const weighted = weight ? raw.map((values, round) => k.let("weighted", values.mul(weight[round]))) : raw;
    if (norm) storeSquares(raw);
    if (codes) eachQuad((quad, round) => spare.store(quad, bitcast("f32", magnitudeBits(k, weighted[round]))));
    k.barrier();
    if (norm) sumColumns();
    if (codes) {
      const worst = k.var("worst", u32(0));
      eachQuad((quad, round) => {
        const [block, place] = [k.let("ownBlock", quad.div(QUADS)), k.let("place", quad.mod(QUADS))];
        const blockBits = foldOver(io, "blockBits", QUADS, u32(0), (bits, i) =>
          max(bits, bitcast("u32", spare.at(block.mul(QUADS).add(i)))),
        );
        const { words, scale } = quantizeAs(k, act, weighted[round], blockBits);
        for (const [plane, word] of words.entries()) codes.store(codeWord(block, place.add(plane * QUADS)), word);
        k.if(place.eq(0), () => codes.store(scaleWord(block), bitcast("u32", scale)));
        worst.set(max(worst, blockBits));
      });
      io.flagNonFinite(isNonFinite(worst));
    }
    k.barrier();
    const factor = norm && factorOf(norm);
    if (floats) {
      eachQuad((quad, round) => floats.store(quad, factor ? weighted[round].mul(factor) : weighted[round]));
      k.barrier();
    }
    if (converted && norm) {
      const [row, weights] = [inputRun(io, source, u32(0), columns), vectorOf(io, norm.weight)];
      const unscaled = (quad: U32): Quad => row.quad(quad).mul(weights.quad(quad));
      k.for("quad", { from: k.globalId.x, below: quads, step: k.workgroupCount.x.mul(threads) }, (quad) => {
        const first = k.let("firstQuad", quad.sub(quad.mod(QUADS)));
        storeQuantized(io, converted, u32(0), quad, (place) => unscaled(first.add(place)), { factor });
      });
    }

    return {
      codes(_row, block) {
        const staged = codes as BufferRef<"u32">;
        const words = (first: number) => vec4u(...times(4, (i) => staged.at(codeWord(block, first + i))));
        const scale = bitcast("f32", staged.at(scaleWord(block)));
        return {
          codes: times(2 * planes, (i) => k.let("codes", words(4 * i))),
          scale: k.let("codeScale", factor ? scale.mul(factor) : scale),
        };
      },
      floats: (_row, block) =>
        times(QUADS, (i) => k.let("x", (floats as BufferRef<"vec4f">).at(block.mul(QUADS).add(i)))),
    };
  };
}
