import type { Layout, Planes, TermName } from "../layout/layout.js";

/** A run of stored blocks. */
export interface Blocks {
  readonly bytes: Uint8Array;
  readonly count: number;
  /** Bytes from one block to the next. */
  readonly stride: number;
}

/** Moves one plane out of stored blocks, and back. Either destination starts as zeros. */
export interface Field<Plane> {
  read(blocks: Blocks, plane: Plane): void;
  /** A format that is only decoded needs none. */
  write?(blocks: Blocks, plane: Plane): void;
}

/** A field of codes, whose plane is taken four bytes at a time. */
export type WordField = Field<Int32Array>;
/** A field of any other plane. */
export type ItemField = Field<Planes[TermName]>;

/** How a format is stored. A plain float counts as a block of one value. */
export interface Storage {
  readonly blockValues: number;
  readonly blockBytes: number;
  /** Its number in a GGUF tensor's header. A carrier has none. */
  readonly ggmlType?: number;
}

/** Where the encoder looks for a group's scale, and how hard. */
export interface Search {
  /** How far short of the outermost level a group's extreme value may land, in levels. */
  readonly inward: number;
  /** How far past the outermost level it may land, to be clipped. */
  readonly outward: number;
  /** The extreme value goes to the lowest level, which is the furthest out; but to the highest in each nth trial. */
  readonly mirrorEvery?: number;
  /** Scales tried for each group, without importance weights and with them. Time grows in proportion. */
  readonly trials: number;
  readonly weightedTrials: number;
}

/** All that it takes to read blocks: their layout, and where a stored block keeps each of the layout's planes. */
export interface BlockShape extends Storage {
  readonly layout: Layout;
  readonly fields: { readonly [Name in keyof Planes]?: Name extends "low" | "high" ? WordField : ItemField };
}

/** A format that can be encoded too. Its layout has one grouping of scales below any super-group, and no zeros. */
export interface BlockDescription extends BlockShape {
  readonly layout: Layout & { readonly codes: { readonly kind: "affine" | "table" } };
  /** The least and greatest integer that a block can store as a group scale. An offset has the same range. */
  readonly groupScaleRange?: readonly [number, number];
  /** The least and greatest level that an encoder may use, where that is fewer than the planes can hold. */
  readonly levelRange?: readonly [number, number];
  /** Whether a super scale must be a power of two. */
  readonly powerOfTwo?: boolean;
  readonly search: Search;
}
