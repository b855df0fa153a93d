import { type NodeOf, wgsl } from "@plumbline/ir";
import { LAST_SAMPLED } from "../../backend/backend.js";
import { declareEmbed, declaring } from "../../backend/declare.js";
import { ceilDiv } from "../../base/counting.js";
import { BLOCK, type Part, packingOf, partsOf, TILE_ROWS } from "../packing.js";
import type { GpuKernel, Io } from "../site.js";
import { QUADS, storeQuad } from "./activations.js";
import { ifBelow } from "./arithmetic.js";
import { tokenRow } from "./batch.js";
import { storedEntries } from "./codebooks.js";
import { WeightRow } from "./weights.js";

const THREADS = 64;

/** A thread for each block. A launch serves only the rows that are in its part of the table. */
function gather(io: Io, node: NodeOf<"embed">, part: Part, partIndex: number): void {
  const { k } = io;
  const packing = packingOf(node.weight);
  const { x: block, y: row } = k.globalId;
  const { token, position, sequence, span } = tokenRow(io, row);
  const indices = {
    token: () => token,
    position: () => position,
    adapter: () => span().adapter,
    part: () => wgsl.select(wgsl.u32(1), wgsl.u32(0), position.lt(span().secondPart)),
    first: () => wgsl.u32(0),
  };
  const index = k.var("index", indices[node.by]());
  if (node.by === "token") {
    k.if(token.eq(LAST_SAMPLED >>> 0), () =>
      index.set(io.results.atomicLoad(sequence.add(io.site.results.lastSampled))),
    );
  }
  // A row before the part wraps around, and so fails the same test as one after it.
  const inPart = k.let("inPart", index.sub(part.firstRow));
  k.if(block.lt(packing.blocks).and(inPart.lt(part.rows)), () => {
    const reader = new WeightRow(k, io.matrix(node, partIndex), packing, inPart.div(TILE_ROWS), inPart.mod(TILE_ROWS), {
      entries: storedEntries(io, node.weight),
    });
    for (const [place, values] of reader.fetch(block).values().entries()) {
      const quad = k.let("quad", block.mul(QUADS).add(place));
      ifBelow(k, quad, ceilDiv(node.width, 4), packing.blocks * QUADS, () =>
        storeQuad(io, node.name, row, node.width, quad, node.scale === undefined ? values : values.mul(node.scale)),
      );
    }
  });
}

export const embedKernel: GpuKernel = {
  id: "embed",
  ops: ["embed"],
  declare: declaring({ embed: declareEmbed }),
  launches(site) {
    const node = site.group.nodes[0] as NodeOf<"embed">;
    const across = ceilDiv(node.width, BLOCK * THREADS);
    return partsOf(node.weight, site.capabilities).map((part, index) =>
      site.launch(
        "embed",
        THREADS,
        (step) => [across, step.tokens, 1],
        (io) => gather(io, node, part, index),
      ),
    );
  },
};
