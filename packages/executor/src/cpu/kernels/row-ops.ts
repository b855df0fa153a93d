import { formulaOf, type Node, type NodeOf } from "@plumbline/ir";
import { activationConstants, type ElementwiseOp, forElementwise } from "@plumbline/ir/internal";
import { baseOf } from "@plumbline/vocab/internal";
import { LAST_SAMPLED, PAGE_TOKENS } from "../../backend/backend.js";
import { cacheFormatOf } from "../../backend/cache-format.js";
import { blockTableOf } from "../../backend/pools.js";
import { embeddingAt } from "../../backend/rows.js";
import type { PlannedNode } from "../../plan/plan.js";
import type { Batch } from "../context/batch.js";
import { cell, type Place, type Site } from "../context/site.js";
import { TILE_ROWS, tileBytes } from "../tiling.js";
import { cacheHeadBytes, FORMAT_CODES, turnsBytes } from "../values.js";
import { bindActQuant } from "./act-quant.js";
import type { RowTask } from "./kernel.js";
import type { RowOp } from "./row-pipelines.js";

type Binder<N extends Node = Node> = (node: N & PlannedNode, site: Site) => RowTask;

/** assembly/elementwise.ts has a copy for every formula. An activation alone is a gated one with no second operand. */
function elementwise(node: NodeOf<ElementwiseOp>, site: Site): RowTask {
  const formula = formulaOf(node);
  const [y, ...operands] = [node.name, ...node.inputs].map((name) => site.place(name));
  const [a, b] = formula.kernel === "gated" && formula.gate === 1 ? operands.toReversed() : operands;
  if (formula.kernel === "binary") {
    const run = site.wasm[`binary_${formula.operator}`];
    return (_, row, column, count) => run(cell(y, row, column), cell(a, row, column), cell(b, row, column), count);
  }
  const { limit, alpha } = activationConstants(formula);
  const run = site.wasm[`gated_${formula.activation}`];
  return (_, row, column, count) =>
    run(cell(y, row, column), cell(a, row, column), b ? cell(b, row, column) : 0, count, limit, alpha);
}

/** The places of a node's result and of its first input. */
function ends(node: Node, site: Site): [y: Place, x: Place] {
  return [site.place(node.name), site.place(node.inputs[0])];
}

function rmsNorm(node: NodeOf<"rms_norm" | "final_norm" | "qk_norm">, site: Site): RowTask {
  const [y, x] = ends(node, site);
  const weight = site.vector(node.weight);
  return (_, row, column, count) =>
    site.wasm.rmsNorm(cell(y, row, column), cell(x, row, column), count, weight, node.weight.columns, node.epsilon);
}

function onStreams(kernel: "addToStreams" | "gateStreams"): Binder<NodeOf<"stream_add" | "stream_gate">> {
  return ({ name, inputs, width, streams }, site) => {
    const [y, a, b, c] = [name, ...inputs].map((each) => site.place(each));
    return (_, row) =>
      site.wasm[kernel](cell(y, row), cell(a, row), cell(b, row), cell(c, row), width / streams, streams);
  };
}

const BINDERS = {
  ...forElementwise(elementwise),
  rms_norm: rmsNorm,
  final_norm: rmsNorm,
  qk_norm: rmsNorm,

  layer_norm(node, site) {
    const [y, x] = ends(node, site);
    const weight = site.vector(node.weight);
    const bias = node.bias ? site.vector(node.bias) : 0;
    return (_, row) => site.wasm.layerNorm(cell(y, row), cell(x, row), weight, bias, node.width, node.epsilon);
  },

  scale(node, site) {
    const [y, x] = ends(node, site);
    const weight = site.vector(node.weight);
    return (_, row, column, count) =>
      site.wasm.scaleValues(cell(y, row, column), cell(x, row, column), 4 * count, site.bank.floats(weight, 1)[0]);
  },

  clamp(node, site) {
    const [y, x] = ends(node, site);
    const limits = site.vector(node.limits);
    return (_, row, column, count) =>
      site.wasm.clampValues(cell(y, row, column), cell(x, row, column), 4 * count, limits);
  },

  act_quant: bindActQuant,

  top_k(node, site) {
    const { wasm, bank } = site;
    const [y, x] = ends(node, site);
    const experts = x.rowBytes / 4;
    const bias = node.bias ? site.vector(node.bias) : 0;
    const scales = node.scales ? site.vector(node.scales) : 0;
    const [softmax, renormalize] = [node.scoring === "softmax", node.renormalize].map(Number);
    return (_, row) => {
      wasm.checkFinite(cell(x, row), experts);
      wasm.topK(cell(y, row), cell(x, row), bias, experts, node.used, softmax, renormalize, node.scale, bank.scratch);
      if (scales) wasm.scaleRoutes(cell(y, row), scales, node.used);
    };
  },

  blend({ name, inputs, used, width }, site) {
    const [y, results, routes, shared, gate] = [name, ...inputs].map((each) => site.place(each));
    return (_, row) => {
      const [sharedAt, gateAt] = [shared, gate].map((place) => (place ? cell(place, row) : 0));
      site.wasm.blend(
        cell(y, row),
        cell(results, row),
        4 * width,
        cell(routes, row, used),
        used,
        sharedAt,
        gateAt,
        width,
      );
    };
  },

  receive(node, site) {
    const { name, width } = node;
    const y = site.place(name);
    return ({ tokens, step: { given = {} } }, row) => {
      const supplied = embeddingAt(node, tokens[row].span, tokens[row].position);
      site.bank.floats(cell(y, row), width).set(supplied ?? given[name].subarray(row * width, (row + 1) * width));
    };
  },

  copy(node, site) {
    const [y, x] = ends(node, site);
    return (batch, row) => site.wasm.copy(cell(y, row), cell(x, batch.outputs[row].index), y.rowBytes);
  },

  pool(node, site) {
    const [y, x] = ends(node, site);
    const isFirst = node.by === "first";
    return (batch, row) => {
      const { index, position, span } = batch.outputs[row];
      const least = node.fromSecondPart && !isFirst ? (span.secondPart ?? 0) : 0;
      const first = Math.min(position, Math.max(span.position, least));
      const rows = isFirst ? 1 : position + 1 - first;
      site.wasm.poolRows(cell(y, row), cell(x, index - position + first), rows, node.width, Number(node.by === "max"));
    };
  },

  merge(node, site) {
    const [y, x] = ends(node, site);
    const { wasm } = site;
    const { by, count, width } = node;
    return (batch, row) => {
      const { index, position, span } = batch.outputs[row];
      const spanRow = index - (position - span.position);
      const first = span.tokens.length - count * (span.position + span.tokens.length - position);
      const sum = cell(y, row);
      for (let each = 0; each < count; each++) {
        const source = cell(x, spanRow + Math.max(0, first + each));
        if (by === "concat" || each === 0) wasm.copy(sum + each * x.rowBytes, source, x.rowBytes);
        else wasm.binary_add(sum, sum, source, width);
      }
      if (by === "mean") wasm.scaleValues(sum, sum, y.rowBytes, 1 / count);
    };
  },

  embed(node, site) {
    const { name, weight, by, scale } = node;
    const { wasm, bank, lastSampled } = site;
    const y = site.place(name);
    const tiles = site.tiles(weight);
    const bytesPerTile = tileBytes(weight);
    const expand = site.kernelFor("expand", weight);
    return (batch, row) => {
      const { span, position } = batch.tokens[row];
      const supplied = embeddingAt(node, span, position);
      if (supplied) return bank.floats(cell(y, row), node.width).set(supplied);
      const { adapter = 0, secondPart = 0 } = span;
      const part = Number(position >= secondPart);
      const given = { token: span.tokens[position - span.position], position, adapter, part, first: 0 }[by];
      const index = given === LAST_SAMPLED ? lastSampled[span.sequence] : given;
      expand(bank.scratch, tiles + Math.floor(index / TILE_ROWS) * bytesPerTile, weight.columns);
      wasm.pickRow(cell(y, row), bank.scratch, index % TILE_ROWS, weight.columns);
      if (scale !== undefined) wasm.scaleValues(cell(y, row), cell(y, row), y.rowBytes, scale);
    };
  },

  rope(node, site) {
    const [y, x] = ends(node, site);
    const { headDim, frequencies, pairing } = node.rope;
    const turns = { at: site.turns(node.rope), rowBytes: turnsBytes(node.rope) };
    const rotated = 2 * frequencies.length;
    const adjacent = Number(pairing === "adjacent");
    return (batch, row, column, count) => {
      const turn = cell(turns, batch[node.rows][row].index);
      site.wasm.rope(cell(y, row, column), cell(x, row, column), count, headDim, turn, rotated, adjacent);
    };
  },

  split(node, site) {
    const [y, x] = ends(node, site);
    const { first, size, stride } = node;
    return (_, row) => {
      for (let run = 0; run * size < node.width; run++) {
        site.wasm.copy(cell(y, row, run * size), cell(x, row, run * stride + first), 4 * size);
      }
    };
  },

  concat(node, site) {
    const [y, a, b] = [node.name, ...node.inputs].map((name) => site.place(name));
    const { seam, runs = 1, width } = node;
    const rest = width / runs - seam;
    return (_, row) => {
      for (let run = 0; run < runs; run++) {
        site.wasm.copy(cell(y, row, run * (seam + rest)), cell(a, row, run * seam), 4 * seam);
        site.wasm.copy(cell(y, row, run * (seam + rest) + seam), cell(b, row, run * rest), 4 * rest);
      }
    };
  },

  repeat(node, site) {
    const [y, x] = ends(node, site);
    const { size, times, width } = node;
    return (_, row) => site.wasm.repeat(cell(y, row), cell(x, row), width / times, size, times);
  },

  index_select(node, site) {
    const [y, x] = ends(node, site);
    return (batch, row) => {
      const whole = Math.min(node.blocks, Math.floor((batch.tokens[row].position + 1) / node.block));
      site.wasm.checkFinite(cell(x, row), whole);
      site.wasm.selectBlocks(cell(y, row), cell(x, row), whole, node.width);
    };
  },

  grouped_rms_norm(node, site) {
    const [y, x] = ends(node, site);
    const { size, epsilon } = node;
    const weight = site.vector(node.weight);
    return (_, row) => {
      for (let at = 0; at < node.width; at += size) {
        site.wasm.rmsNorm(cell(y, row, at), cell(x, row, at), size, weight + 4 * at, size, epsilon);
      }
    };
  },

  stream_mix({ name, inputs, width, streams }, site) {
    const [y, x, gates] = [name, ...inputs].map((each) => site.place(each));
    return (_, row) => site.wasm.mixStreams(cell(y, row), cell(x, row), cell(gates, row), width, streams);
  },
  stream_add: onStreams("addToStreams"),
  stream_gate: onStreams("gateStreams"),

  gdn_gates(node, site) {
    const [y, ba] = ends(node, site);
    const [rates, bias] = [site.vector(node.rates), site.vector(node.bias)];
    return (_, row) => site.wasm.gdnGates(cell(y, row), cell(ba, row), rates, bias, node.width / 2);
  },

  l2_norm(node, site) {
    const [y, x] = ends(node, site);
    const normed = node.heads * node.headDim;
    return (_, row) => {
      site.wasm.l2Norm(cell(y, row), cell(x, row), normed, node.headDim, node.epsilon);
      site.wasm.copy(cell(y, row, normed), cell(x, row, normed), 4 * (node.width - normed));
    };
  },

  gated_rms_norm(node, site) {
    const [y, x, z] = [node.name, ...node.inputs].map((name) => site.place(name));
    const { size, epsilon } = node;
    const weight = site.vector(node.weight);
    const gateFirst = Number(node.gateFirst);
    return (_, row, column, count) => {
      for (let at = column; at < column + count; at += size) {
        const scales = weight + 4 * (at % node.weight.columns);
        site.wasm.gatedRmsNorm(cell(y, row, at), cell(x, row, at), cell(z, row, at), scales, size, epsilon, gateFirst);
      }
    };
  },

  kv_write(node, site) {
    const { headDim, valueDim } = node;
    const [k, v = k] = node.inputs.map((name) => site.place(name));
    const { pool, at: cache } = site.cache(node.name);
    const offsets = site.bank.pageOffsets[pool];
    const headBytes = cacheHeadBytes(node);
    const format = FORMAT_CODES[cacheFormatOf(node)];
    return (batch, row, column, count) => {
      const { span, position } = batch.tokens[row];
      const page = cache + offsets[blockTableOf(span, pool)[Math.floor(position / PAGE_TOKENS)]];
      for (let head = column / headDim; head < (column + count) / headDim; head++) {
        const [key, value] = [cell(k, row, head * headDim), cell(v, row, head * valueDim)];
        site.wasm.writeCache(page + head * headBytes, position % PAGE_TOKENS, key, value, headDim, valueDim, format);
      }
    };
  },
} satisfies { [Op in RowOp]: Binder<NodeOf<Op>> };

/** The columns that a node works on. A cache has no width of its own. */
function columnsOf(node: Node): number {
  return node.op === "kv_write" ? node.heads * node.headDim : node.width;
}

export function bindRowOp(node: PlannedNode, site: Site): RowTask {
  return (BINDERS[baseOf(node.op) as RowOp] as Binder)(node, site);
}

/** Runs these nodes in turn, on one of `parts` equal parts of a row. */
export function bindRowOps(
  nodes: readonly PlannedNode[],
  site: Site,
  parts = 1,
): (batch: Batch, row: number, part: number) => void {
  const tasks = nodes.map((node) => ({ run: bindRowOp(node, site), count: columnsOf(node) / parts }));
  return (batch, row, part) => {
    for (const { run, count } of tasks) run(batch, row, part * count, count);
  };
}
