import type { CacheFormat } from "@plumbline/vocab/internal";
import { PAGE_TOKENS } from "../../backend/backend.js";
import {
  type CacheUser,
  CODE_BYTES,
  cacheFormatOf,
  isScaled,
  SCALED_RUN,
  scaleWords,
  storedValueDim,
} from "../../backend/cache-format.js";
import { ceilDiv } from "../../base/counting.js";
import { BLOCK } from "../packing.js";
import { type CodedRows, Strided } from "./strided.js";

export const CACHE_PARTS = ["key", "value"] as const;
export type CachePart = (typeof CACHE_PARTS)[number];

/**
 * A KV cache on the GPU. An element holds one quad, which in a scaled format is one word, as a run's scales are.
 * Neighbouring threads score neighbouring keys, so keys lie by quad and then token; and they sum neighbouring quads,
 * so values lie by token and then quad.
 */
export class CacheLayout {
  readonly format: CacheFormat;
  readonly heads: number;
  readonly sizes: Readonly<Record<CachePart, number>>;
  readonly quads: Readonly<Record<CachePart, number>>;
  /** Where a head's share of a page starts. The rest is within one. */
  readonly shares: Strided<"page" | "head" | "element">;
  readonly codes: Readonly<Record<CachePart, Strided<"quad" | "token">>>;
  readonly scales: Readonly<Record<CachePart, Strided<"run" | "token">>>;

  constructor(node: CacheUser) {
    const token = PAGE_TOKENS;
    this.format = cacheFormatOf(node);
    this.heads = node.op === "kv_write" ? node.heads : node.kvHeads;
    this.sizes = { key: node.headDim, value: node.valueDim };
    this.quads = { key: ceilDiv(node.headDim, 4), value: ceilDiv(node.valueDim, 4) };
    const keys = new Strided({ quad: this.quads.key, token });
    const values = new Strided({ token, quad: ceilDiv(storedValueDim(node), 4) }, keys.end);
    const keyScales = new Strided({ run: scaleWords(this.format, node.headDim), token }, values.end);
    const valueScales = new Strided({ run: scaleWords(this.format, storedValueDim(node)), token }, keyScales.end);
    this.codes = { key: keys, value: values };
    this.scales = { key: keyScales, value: valueScales };
    this.shares = new Strided({ page: 1, head: this.heads, element: valueScales.end });
  }

  get pageBytes(): number {
    return this.shares.end * 4 * CODE_BYTES[this.format];
  }

  /** The keys or the values, with a row for each token of each page. A word of `q8_0` has the scales of two blocks. */
  rowsOf(part: CachePart): CodedRows {
    const { format, sizes } = this;
    const locate = (row: number, column: number): [share: number, token: number, dim: number] => [
      this.shares.offset({ page: Math.floor(row / PAGE_TOKENS), head: Math.floor(column / sizes[part]), element: 0 }),
      row % PAGE_TOKENS,
      column % sizes[part],
    ];
    const codeAt = (row: number, column: number): number => {
      const [share, token, dim] = locate(row, column);
      return 4 * (share + this.codes[part].offset({ token, quad: dim >> 2 })) + (dim % 4);
    };
    const at = (row: number, column: number): number => {
      const [share, token, dim] = locate(row, column);
      const word = share + this.scales[part].offset({ token, run: Math.floor(dim / SCALED_RUN) });
      return format === "fp8" ? word : 2 * word + (Math.floor(dim / BLOCK) % 2);
    };
    const scales = isScaled(format) ? ({ format: format === "fp8" ? "f32" : "f16", at } as const) : undefined;
    return { width: this.heads * sizes[part], codes: format === "q8_0" ? "int8" : format, codeAt, scales };
  }
}
