import type { NodeOf } from "@plumbline/ir";
import { CACHE_FORMATS } from "@plumbline/vocab/internal";
import { PAGE_TOKENS } from "../../backend/backend.js";
import { cacheFormatOf } from "../../backend/cache-format.js";
import { declaring } from "../../backend/declare.js";
import type { Group, PlannedNode } from "../../plan/plan.js";
import { tableAt } from "../addresses.js";
import { cell, type Site } from "../context/site.js";
import type { Phase } from "../context/team.js";
import { cacheHeadBytes, FORMAT_CODES } from "../values.js";
import type { CpuKernel } from "./kernel.js";

/** Threads share out a row's blocks in this many parts. */
const PARTS = 16;

function nodeOf({ nodes }: Group): NodeOf<"index_scores"> & PlannedNode {
  return nodes[0] as NodeOf<"index_scores"> & PlannedNode;
}

/** Scores the blocks of positions that sparse attention chooses among. */
export const indexer: CpuKernel = {
  id: "indexer",
  ops: ["index_scores"],
  declare: declaring({ index_scores: CACHE_FORMATS.map((cache) => ({ cache, scores: "f32" })) }),
  // A page's scores for each head, a spare line, and its keys in f32.
  scratchBytes: (group) => 4 * PAGE_TOKENS * (nodeOf(group).heads + 1) + cacheHeadBytes(nodeOf(group), "f32"),
};

export function bindIndexer(group: Group, site: Site): Phase[] {
  const { wasm, bank } = site;
  const node = nodeOf(group);
  const { heads, headDim, block, width } = node;
  const [y, q] = [site.place(node.name), site.place(node.inputs[0])];
  const cache = site.cache(node.inputs[1]);
  const format = FORMAT_CODES[cacheFormatOf(node)];
  return [
    {
      items: (batch) => batch.tokens.length * PARTS,
      run(batch, firstItem, endItem) {
        for (let item = firstItem; item < endItem; item++) {
          const { index, spanIndex, position } = batch.tokens[Math.floor(item / PARTS)];
          const whole = Math.min(width, Math.floor((position + 1) / block));
          const share = PAGE_TOKENS * Math.ceil(whole / PARTS / PAGE_TOKENS);
          const first = (item % PARTS) * share;
          const end = Math.min(whole, first + share);
          const pages = tableAt(bank.workspace, spanIndex, cache.pool);
          const [scores, query] = [cell(y, index), cell(q, index)];
          wasm.scoreBlocks(scores, query, heads, headDim, block, first, end, pages, cache.at, format, bank.scratch);
          if (item % PARTS === PARTS - 1) bank.floats(cell(y, index), width).fill(0, whole);
        }
      },
    },
  ];
}
