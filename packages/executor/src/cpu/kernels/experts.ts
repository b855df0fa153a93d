import { hasTrait, type Node, type NodeOf, opsWith } from "@plumbline/ir";
import type { OpWith } from "@plumbline/ir/internal";
import { stepValue } from "@plumbline/vocab";
import type { Group, PlannedNode } from "../../plan/plan.js";
import type { Batch } from "../context/batch.js";
import { cell, type Site } from "../context/site.js";
import type { Phase } from "../context/team.js";
import { TILE_ROWS, tileBytes } from "../tiling.js";
import { activationRowBytes, aligned } from "../values.js";
import { sharesOf } from "./expert-shares.js";
import type { CpuKernel } from "./kernel.js";
import { declareMatmul, matmulScratchBytes, multiplierOf, STRIP } from "./multiply.js";
import { bindRowOp } from "./row-ops.js";

type ExpertNode = PlannedNode & NodeOf<OpWith<"routed">>;

/** An expert (or one past the last, for those held elsewhere), and the routes to it, each as row · used + its place among that row's. */
type Load = [expert: number, routes: number[]];

/** Rows that are gathered at once. Each batch unpacks the expert's tiles again. */
const BATCH_ROWS = 32;

function isExpert<N extends Node>(node: N): node is N & NodeOf<OpWith<"routed">> {
  return hasTrait(node, "routed");
}

function inputBytes({ weight, pipeline }: ExpertNode): number {
  return activationRowBytes(stepValue(pipeline, "act")?.format, weight.columns);
}

/** Where a thread's scratch memory has gathered inputs and their results, and where it ends. */
function scratchOf(node: ExpertNode): { inputs: number; results: number; end: number } {
  const inputs = aligned(matmulScratchBytes(node.weight));
  const results = inputs + aligned(BATCH_ROWS * inputBytes(node));
  return { inputs, results, end: results + (4 * BATCH_ROWS * node.width) / node.used };
}

function bindExpert(node: ExpertNode, site: Site): (load: Load, column: number, count: number) => void {
  const { wasm, bank } = site;
  const { used, weight } = node;
  const width = node.width / used;
  const multiply = multiplierOf(node, site);
  const [y, x] = [site.place(node.name).at, site.place(node.inputs[0]).at];
  const xBytes = inputBytes(node);
  const inputOf = (route: number): number => x + xBytes * (node.perRoute ? route : Math.floor(route / used));
  const tiles = site.tiles(weight);
  const bytesPerTile = tileBytes(weight);
  const inputs = bank.scratch + scratchOf(node).inputs;
  const results = bank.scratch + scratchOf(node).results;
  const bias = node.bias && site.vector(node.bias);

  return ([expert, routes], column, count) => {
    const tile = tiles + ((expert * width + column) / TILE_ROWS) * bytesPerTile;
    const resultOf = (route: number): number => y + 4 * (route * width + column);
    if (expert === node.experts) {
      for (const route of routes) wasm.clear(resultOf(route), 4 * count);
      return;
    }
    if (routes.length === 1) {
      multiply(resultOf(routes[0]), 0, inputOf(routes[0]), 1, tile, weight.columns, count, bank.scratch);
    } else {
      for (let first = 0; first < routes.length; first += BATCH_ROWS) {
        const rows = Math.min(BATCH_ROWS, routes.length - first);
        for (let i = 0; i < rows; i++) wasm.copy(inputs + i * xBytes, inputOf(routes[first + i]), xBytes);
        multiply(results, 4 * count, inputs, rows, tile, weight.columns, count, bank.scratch);
        for (let i = 0; i < rows; i++) wasm.copy(resultOf(routes[first + i]), results + 4 * i * count, 4 * count);
      }
    }
    if (bias === undefined) return;
    for (const route of routes)
      wasm.binary_add(resultOf(route), resultOf(route), bias + 4 * (expert * width + column), count);
  };
}

function loadsOf({ inputs, rows, used, experts }: ExpertNode, site: Site, batch: Batch): Load[] {
  const chosen = site.bank.floats(cell(site.place(inputs[1]), 0), 2 * used * batch[rows].length);
  const loads = new Map<number, number[]>();
  for (let route = 0; route < used * batch[rows].length; route++) {
    const expert = Math.min(chosen[route + used * Math.floor(route / used)], experts);
    if (!loads.has(expert)) loads.set(expert, []);
    loads.get(expert)?.push(route);
  }
  return [...loads];
}

/** Shares out the tiles of the experts that are in use, so that each weight is read once for all its rows. */
export function expertsPhase({ nodes }: Group, site: Site): Phase {
  const matmuls = nodes.filter(isExpert);
  const [first] = matmuls;
  const { used } = first;
  const width = first.width / used;
  const tiles = width / TILE_ROWS;
  const multipliers = matmuls.map((node) => bindExpert(node, site));
  const after = nodes.filter((node) => !isExpert(node)).map((node) => bindRowOp(node, site));
  // An upper bound on the tiles in use: a thread that comes late to this phase may no longer read the routes.
  const items = (batch: Batch): number => tiles * Math.min(first.experts + 1, used * batch[first.rows].length);
  let loads: Load[] = [];
  let rows: number[] = [];
  return {
    items,
    grain: () => STRIP,
    isBrief: (batch) => batch[first.rows].length < STRIP,
    prepare(batch) {
      loads = loadsOf(first, site, batch);
      rows = loads.map(([expert, routes]) => (expert === first.experts ? 0 : routes.length));
    },
    run(batch, firstItem, endItem) {
      for (const [index, firstTile, endTile] of sharesOf(rows, tiles, items(batch), firstItem, endItem)) {
        const column = firstTile * TILE_ROWS;
        const count = (endTile - firstTile) * TILE_ROWS;
        for (const multiply of multipliers) multiply(loads[index], column, count);
        for (const route of loads[index][1]) {
          for (const run of after) run(batch, Math.floor(route / used), (route % used) * width + column, count);
        }
      }
    },
  };
}

/** The matmuls of a mixture's experts, with the elementwise op that takes their results. */
export const experts: CpuKernel = {
  id: "experts",
  ops: opsWith("routed"),
  declare: declareMatmul,
  accepts({ nodes }) {
    const matmuls = nodes.filter(isExpert);
    const [{ width, used, inputs }] = matmuls;
    const alike = nodes.every((node) => node.width === width) && matmuls.every((node) => node.inputs[1] === inputs[1]);
    const independent = matmuls.every((node) => !matmuls.some(({ name }) => name === node.inputs[0]));
    return alike && independent && width % (used * TILE_ROWS) === 0;
  },
  scratchBytes: ({ nodes }) => Math.max(...nodes.filter(isExpert).map((node) => scratchOf(node).end)),
};
