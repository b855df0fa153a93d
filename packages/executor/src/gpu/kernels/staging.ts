import { type ProgramBuilder, wgsl } from "@plumbline/ir";
import { ceilDiv, times } from "../../base/counting.js";
import { BLOCK, TILE_ROWS } from "../packing.js";
import type { Io } from "../site.js";
import type { U32 } from "./arithmetic.js";
import { hidden, rolled } from "./loops.js";
import type { Projection } from "./projection.js";
import type { Columns, Tiling } from "./tasks.js";
import type { FetchedBlock } from "./weights.js";

const { min, u32 } = wgsl;

// What the tiled matmuls share: moving one step of both operands through workgroup memory.

export interface TileShape {
  readonly threads: number;
  /** Activation rows in a workgroup's tile. */
  readonly rows: number;
  /** Weight rows in it. A gate and an up take half each. */
  readonly columns: number;
  /** Blocks in a step. */
  readonly depth: number;
}

/** Issues the loads for the step that starts at a block, and returns what puts their values in workgroup memory. */
export type Stager = (firstBlock: U32) => () => void;

/** Deals out items `first` to `first + count − 1` over the threads, round after round. */
export function dealt(
  k: ProgramBuilder,
  threads: number,
  first: number,
  count: number,
  make: (item: U32) => Stager,
): Stager[] {
  const t = k.localIndex;
  if (count % threads === 0) return times(count / threads, (round) => make(k.let("item", t.add(round * threads))));
  // Every thread loads, since a value loaded under a condition could not wait in a register; its owner stores.
  const stager = make(k.let("item", t.mod(count)));
  const owns = t.div(count).eq((first % threads) / count);
  return [
    (firstBlock) => {
      const store = stager(firstBlock);
      return () => k.if(owns, store);
    },
  ];
}

/** `store` gets each block with its weight row in the tile and its place in the step. */
export function weightStagers(
  { k }: Io,
  share: Columns,
  { threads, columns, depth }: TileShape,
  store: (block: FetchedBlock, column: U32, inStep: U32) => void,
): Stager[] {
  const { matmuls } = share.job;
  const each = columns / matmuls.length;
  return matmuls.flatMap((node, index) =>
    dealt(k, threads, index * each * depth, each * depth, (item) => {
      const lane = k.let("lane", item.mod(TILE_ROWS));
      const inStep = k.let("inStep", item.div(TILE_ROWS).mod(depth));
      const tile = k.let("tile", item.div(TILE_ROWS * depth));
      const reader = share.reader(node, tile, lane);
      return (firstBlock) => {
        const fetched = reader.fetch(k.let("block", firstBlock.add(inStep)));
        return () => store(fetched, k.let("column", tile.mul(TILE_ROWS).add(lane.add(index * each))), inStep);
      };
    }),
  );
}

/** How a tile's launch is dealt out: a gate's and an up's weight rows make one output column. */
export function tilingOf({ jobs, routed }: Projection, shape: TileShape): Tiling {
  return { ...shape, columns: shape.columns / jobs[0].matmuls.length, keepsLastRows: !routed };
}

/** The deepest step, up to `most` blocks, that divides a row: then no step is ragged. */
export function evenDepth(columns: number, most: number): number {
  const blocks = ceilDiv(columns, BLOCK);
  return most > 1 && blocks % most !== 0 ? evenDepth(columns, most / 2) : most;
}

/**
 * Walks the row a step at a time. The next step's loads are under way while `multiply` works on this one;
 * it is told where that next one starts. The last step loads itself again, unless the sweep `peels` it off the loop.
 */
export function sweep(
  io: Io,
  blocks: number,
  depth: number,
  stagers: readonly Stager[],
  multiply: (upcoming: U32) => void,
  { peels = false } = {},
): void {
  const { k } = io;
  const advance = (next: U32, meanwhile: (upcoming: U32) => void): void => {
    const upcoming = k.let("upcoming", min(next, blocks - depth));
    const stores = stagers.map((stager) => stager(upcoming));
    meanwhile(upcoming);
    k.barrier();
    for (const store of stores) store();
    k.barrier();
  };
  if (io.site.capabilities.compact) {
    const steps = { below: rolled(io, blocks + depth), step: depth };
    k.for("next", steps, (next) => advance(next, (upcoming) => k.if(next.gt(0), () => multiply(upcoming))));
    return;
  }
  // Given a branch between a load and its use, NVIDIA's compiler moves the load past it: 30% slower on an H200.
  advance(u32(0), () => {});
  const below = peels ? blocks : blocks + depth;
  if (below > depth) k.for("next", { from: depth, below, step: hidden(io, depth) }, (next) => advance(next, multiply));
  if (!peels) return;
  multiply(u32(blocks - depth));
  k.barrier();
}
