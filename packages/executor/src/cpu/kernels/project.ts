import { hasTrait, type Node, type NodeOf, opsWith } from "@plumbline/ir";
import type { OpWith } from "@plumbline/ir/internal";
import type { Group, PlannedNode } from "../../plan/plan.js";
import type { Batch } from "../context/batch.js";
import { cell, type Site } from "../context/site.js";
import { onlyIf, type Phase } from "../context/team.js";
import { TILE_ROWS, tileBytes, tileCount } from "../tiling.js";
import { FEW_ROWS } from "../values.js";
import { int13ScratchBytes } from "./int13.js";
import type { ColumnTask, CpuKernel } from "./kernel.js";
import { declareMatmul, matmulScratchBytes, multiplierOf, STRIP } from "./multiply.js";
import { bindRowOp, bindRowOps } from "./row-ops.js";
import { rowsPhase } from "./rows.js";
import { screened } from "./screened-head.js";

type MatmulNode = PlannedNode & NodeOf<OpWith<"dense">>;

function isMatmul<N extends Node>(node: N): node is N & NodeOf<OpWith<"dense">> {
  return hasTrait(node, "dense");
}

function partsOf({ nodes }: Group): { before: PlannedNode[]; matmuls: MatmulNode[]; after: PlannedNode[] } {
  return {
    before: nodes.slice(0, nodes.findIndex(isMatmul)),
    matmuls: nodes.filter(isMatmul),
    after: nodes.slice(nodes.findLastIndex(isMatmul) + 1),
  };
}

function bindMatmul(node: MatmulNode, site: Site): ColumnTask {
  const { wasm, bank } = site;
  const { columns } = node.weight;
  const multiply = multiplierOf(node, site);
  const y = site.place(node.name);
  const x = site.place(node.inputs[0]);
  const tiles = site.tiles(node.weight);
  const bytesPerTile = tileBytes(node.weight);
  const bias = node.bias && site.vector(node.bias);
  return (_, rows, column, count) => {
    const tile = tiles + (column / TILE_ROWS) * bytesPerTile;
    multiply(cell(y, 0, column), y.rowBytes, x.at, rows, tile, columns, count, bank.scratch);
    if (bias === undefined) return;
    for (let row = 0; row < rows; row++)
      wasm.binary_add(cell(y, row, column), cell(y, row, column), bias + 4 * column, count);
  };
}

function bindElementwise(node: PlannedNode, site: Site): ColumnTask {
  const run = bindRowOp(node, site);
  return (batch, rows, column, count) => {
    for (let row = 0; row < rows; row++) run(batch, row, column, count);
  };
}

/**
 * Shares out tiles. Matmuls that an elementwise op joins go in step; others follow one another. What only that op reads
 * stays in the thread's own memory, and so in its cache: `site` must own the matmuls.
 */
function tilesPhase(group: Group, site: Site): Phase {
  const { matmuls, after } = partsOf(group);
  const moveWindow = site.window(matmuls);
  const strands = after.length > 0 ? [[...matmuls, ...after]] : matmuls.map((node) => [node]);
  let tiles = 0;
  const bound = strands.map((nodes) => {
    const { width } = nodes[0];
    const firstTile = tiles;
    tiles += tileCount(width);
    const tasks = nodes.map((node) =>
      isMatmul(node) ? screened(node, site, bindMatmul(node, site)) : bindElementwise(node, site),
    );
    return { width, firstTile, tasks };
  });
  const rowSet = matmuls[0].rows;
  return {
    items: () => tiles,
    // With many rows, a short range's last tiles go singly, which is slower, so that threads finish together.
    grain: (batch, share, range) => (batch[rowSet].length < STRIP || share > 2 || range >= 16 * STRIP ? STRIP : 1),
    isBrief: (batch) => batch[rowSet].length < STRIP,
    run(batch, first, end) {
      const rows = batch[rowSet].length;
      for (const { width, firstTile, tasks } of bound) {
        const endColumn = Math.min(width, (end - firstTile) * TILE_ROWS);
        for (let column = Math.max(0, first - firstTile) * TILE_ROWS; column < endColumn; ) {
          const count = Math.min(moveWindow(rows, column), endColumn - column);
          for (const task of tasks) task(batch, rows, column, count);
          column += count;
        }
      }
    },
  };
}

/** Matmuls of one input, with the row ops that make that input and the elementwise op that takes their results. */
export const project: CpuKernel = {
  id: "project",
  ops: opsWith("dense"),

  declare: declareMatmul,

  accepts(group) {
    const { matmuls, after } = partsOf(group);
    const independent = matmuls.every(({ inputs }) => !matmuls.some(({ name }) => inputs.includes(name)));
    return independent && after.every(({ width }) => matmuls.every((matmul) => matmul.width === width));
  },

  scratchBytes: (group) =>
    Math.max(
      ...partsOf(group).matmuls.map(({ weight, pipeline }) =>
        (pipeline.input === "int13/g128" ? int13ScratchBytes : matmulScratchBytes)(weight),
      ),
    ),
};

export function bindProject(group: Group, site: Site): Phase[] {
  const { before, matmuls } = partsOf(group);
  const shared = [rowsPhase(before, site), tilesPhase(group, site.owning(matmuls))];
  if (before.length === 0 || before.some(({ name }) => group.outputs.includes(name))) return shared;

  const rowsOf = (batch: Batch): number => batch[matmuls[0].rows].length;
  const ownSite = site.owning([...before, ...matmuls]);
  const prepareRow = bindRowOps(before, ownSite);
  const prepare = (batch: Batch): void => {
    for (let row = 0; row < rowsOf(batch); row++) prepareRow(batch, row, 0);
  };
  return [
    onlyIf((batch) => rowsOf(batch) <= FEW_ROWS, { ...tilesPhase(group, ownSite), prepare }),
    ...shared.map((phase) => onlyIf((batch) => rowsOf(batch) > FEW_ROWS, phase)),
  ];
}
