import { channelsOf, isOp, type NodeOf, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { STATE_FORMATS } from "@plumbline/vocab/internal";
import { declaring } from "../../backend/declare.js";
import { hasScales, type Recurrence, sectionsOf, stateFormatOf } from "../../backend/recurrence.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Group, PlannedNode } from "../../plan/plan.js";
import type { GpuKernel, Io } from "../site.js";
import { Floats, inputRun, vectorOf } from "./activations.js";
import { addDot, type F32, ifBelow, maxOf, type Quad, softplus, sumOf, type U32 } from "./arithmetic.js";
import { queryTile, type Tile, tokenRow } from "./batch.js";
import { gdnGate, valueAt } from "./gates.js";
import { type Rows, StateColumn } from "./state-column.js";

const { clamp, exp, f32, fma, inverseSqrt, min, vec4f } = wgsl;

// No column of a head's state depends on another. A workgroup keeps some in registers through all of a span's rows,
// each dealt out over a few lanes, which meet once a row.
const COLUMNS = 16;
const LANES = 8;
const THREADS = COLUMNS * LANES;

interface Parts {
  readonly node: Recurrence & PlannedNode;
  readonly norm?: NodeOf<"l2_norm">;
  readonly gates?: NodeOf<"gdn_gates">;
}

function partsOf({ nodes }: Group): Parts {
  return {
    node: nodes[nodes.length - 1] as Parts["node"],
    norm: nodes.find((node) => isOp(node, "l2_norm")),
    gates: nodes.find((node) => isOp(node, "gdn_gates")),
  };
}

/** What a thread reads of a row: its quads of the query and the key, its column's value, and what makes the gates. */
interface RowInputs {
  readonly q: Quad[];
  readonly key: Quad[];
  readonly scalars: F32[];
}

function gateInputs(io: Io, { node, gates }: Parts, row: U32, head: U32): F32[] {
  const { k } = io;
  const columns = times(node.op === "ssm_update" ? 1 : 2, (half) => k.let("gate", head.add(half * node.heads)));
  return columns.map((column) => k.let("gateInput", valueAt(io, gates?.inputs[0] ?? node.inputs[1], row, column)));
}

/** How much of a row's value goes into the state, and how much of the state stays. */
function gatesOf(io: Io, { node, gates }: Parts, inputs: F32[], head: U32): { strength: F32; decay: F32 } {
  const { k } = io;
  if (node.op === "ssm_update") {
    const biased = k.let("biased", inputs[0].add(vectorOf(io, node.bias).at(head)));
    const step = k.let("step", clamp(softplus(k, biased), ...node.stepLimits));
    return { strength: step, decay: k.let("decay", exp(vectorOf(io, node.rates).at(head).mul(step))) };
  }
  const [strength, decay] = (["beta", "decay"] as const).map((which, half) =>
    k.let(which, gates ? gdnGate(io, gates, which, head, inputs[half]) : inputs[half]),
  );
  return { strength, decay };
}

/** Visits rows in order. Nothing else would hide a row's loads, so they are issued while the one before is worked on. */
function eachRow(
  { k, site }: Io,
  { firstRow, spanRows }: Tile,
  load: (row: U32) => RowInputs,
  visit: (row: U32, inputs: RowInputs) => void,
): void {
  const rows = { from: firstRow, below: firstRow.add(spanRows) };
  if (site.capabilities.compact || site.stage.maxRows === 1) {
    k.for("row", rows, (row) => visit(row, load(row)));
    return;
  }
  const first = load(firstRow);
  const [q, key] = [first.q, first.key].map((quads) => quads.map((quad) => k.var("held", quad)));
  const scalars = first.scalars.map((value) => k.var("held", value));
  k.for("row", rows, (row) => {
    const next = load(k.let("nextRow", min(row.add(1), rows.below.sub(1))));
    visit(row, { q, key, scalars });
    for (const [i, held] of q.entries()) held.set(next.q[i]);
    for (const [i, held] of key.entries()) held.set(next.key[i]);
    for (const [i, held] of scalars.entries()) held.set(next.scalars[i]);
  });
}

/** Sums each dot product over a column's lanes. Rows take turns with two sets of places, so one barrier is enough. */
function summed<Name extends string>(io: Io, row: U32, pairs: Partial<Record<Name, Quad[][]>>): Record<Name, F32> {
  const { k } = io;
  const entries = Object.entries(pairs) as [Name, Quad[][]][];
  const partials = k.workgroup("partials", "f32", 2 * entries.length * THREADS);
  const first = k.let("turn", row.and(1).mul(entries.length * THREADS));
  for (const [index, [, [a, b]]] of entries.entries()) {
    const partial = sumOf(a.map((quad, i) => addDot(f32(0), quad, b[i])));
    partials.store(first.add(k.localIndex).add(index * THREADS), partial);
  }
  k.barrier();
  const column = k.let("partial", first.add(k.localIndex.mod(COLUMNS)));
  const totals = entries.map(([name], index) => {
    return [
      name,
      k.let(name, sumOf(times(LANES, (lane) => partials.at(column.add(index * THREADS + lane * COLUMNS))))),
    ];
  });
  return Object.fromEntries(totals);
}

/** The largest over a column's lanes. The barrier of the next row's sums keeps it apart from the next. */
function largestOf({ k }: Io, own: U32): U32 {
  const all = k.workgroup("largestByLane", "u32", THREADS);
  all.store(k.localIndex, own);
  k.barrier();
  return maxOf(times(LANES, (lane) => all.at(k.localIndex.mod(COLUMNS).add(lane * COLUMNS))));
}

function recur(io: Io, parts: Parts): void {
  const { k } = io;
  const { node, norm } = parts;
  const { heads, keyHeads, keyDim, valueDim } = node;
  const { queries, keys, values, run } = sectionsOf(node);
  const source = norm?.inputs[0] ?? node.inputs[0];
  const width = channelsOf(node);
  const corrects = node.op === "gdn_recurrence";
  const quads = ceilDiv(keyDim, 4 * LANES);

  const head = k.workgroupId.y;
  const lane = k.let("lane", k.localIndex.div(COLUMNS));
  const column = k.let("column", k.workgroupId.x.mul(COLUMNS).add(k.localIndex.mod(COLUMNS)));
  const shared = k.let("shared", head.div(run).mod(keyHeads).mul(keyDim));
  const span = queryTile(io, k.workgroupId.z);
  const matrix = tokenRow(io, span.firstRow).sequence.mul(heads).add(head);
  const shape = { of: "heads", height: keyDim, columns: valueDim } as const;
  const state = new StateColumn(io, shape, stateFormatOf(node), matrix, column);
  const ifColumn = (body: () => void): void => ifBelow(k, column, valueDim, COLUMNS * ceilDiv(valueDim, COLUMNS), body);
  const own = times(quads, () => k.var("h", vec4f(0)));
  /** Visits the rows of the state that are this lane's. */
  const eachOwn = (body: (values: Var<"vec4f">, rows: Rows) => void): void =>
    ifColumn(() => {
      for (const [quad, values] of own.entries()) {
        const least = 4 * LANES * quad;
        body(values, { first: lane.mul(4).add(least), least, most: least + 4 * (LANES - 1) });
      }
    });

  eachOwn((values, rows) => values.set(state.load(rows)));
  // Every lane has read the scale that one of them will replace.
  if (hasScales(shape, stateFormatOf(node))) k.storageBarrier();
  const valueColumn = k.let("valueColumn", head.mul(valueDim).add(min(column, valueDim - 1)));
  const load = (row: U32): RowInputs => {
    const [q, key] = [queries, keys].map((section) => {
      const start = k.let("start", row.mul(width).add(shared.add(section)));
      const aligned = [keyDim, width, section].every((count) => count % 4 === 0);
      const floats = new Floats(k, io.input(source, "vec4f"), start, keyDim, aligned);
      return times(quads, (i) => k.let("x", floats.quad(lane.add(i * LANES), (i + 1) * LANES)));
    });
    const v = k.let("v", inputRun(io, source, row, width).at(valueColumn.add(values)));
    return { q, key, scalars: [v, ...gateInputs(io, parts, row, head)] };
  };
  eachRow(io, span, load, (row, { q, key, scalars: [v, ...gates] }) => {
    const { strength, decay } = gatesOf(io, parts, gates, head);

    // The new state's product with the query follows from the old one's, so all sums can be taken at once.
    const sums = summed<"hq" | "kq" | "hk" | "kk" | "qq">(io, row, {
      hq: [own, q],
      kq: [key, q],
      ...(corrects && { hk: [own, key] }),
      ...(norm && { kk: [key, key], qq: [q, q] }),
    });
    const normed = (x: F32, squares: F32): F32 => (norm ? x.mul(inverseSqrt(squares.add(norm.epsilon))) : x);
    const news = corrects ? v.sub(decay.mul(normed(sums.hk, sums.kk))) : v;
    const u = k.let("u", normed(strength.mul(news), sums.kk));
    const renewed = own.map((old, i) => k.let("renewed", fma(key[i], u, old.mul(decay))));
    for (const [i, kept] of state.rounded(renewed, (bits) => largestOf(io, bits)).entries()) own[i].set(kept);

    const read = normed(fma(sums.kq, u, decay.mul(sums.hq)), sums.qq);
    const result =
      node.op === "ssm_update" ? fma(vectorOf(io, node.skips).at(head), v, read) : read.mul(keyDim ** -0.5);
    const { buffer, start } = io.output(node.name, "f32");
    k.if(lane.eq(0), () => ifColumn(() => buffer.store(row.mul(node.width).add(valueColumn.add(start)), result)));
  });
  eachOwn((values, rows) => state.store(rows, values));
}

/** The gated delta rule, with its norm and gates, and Mamba2's scan: all of a step's rows in one dispatch. */
export const recurrenceKernel: GpuKernel = {
  id: "recurrence",
  ops: ["gdn_recurrence", "ssm_update"],
  declare: declaring({
    l2_norm: { compute: "f32" },
    concat: { move: "f32" },
    gdn_gates: { compute: "f32" },
    gdn_recurrence: STATE_FORMATS.map((state) => ({ state, compute: "f32" })),
    ssm_update: STATE_FORMATS.map((state) => ({ state, compute: "f32" })),
  }),
  accepts(group) {
    const { node, norm, gates } = partsOf(group);
    const normsKeys = !norm || (norm.heads === 2 * node.keyHeads && norm.headDim === node.keyDim);
    const wired = [norm, gates].every((part, index) => !part || part.name === node.inputs[index]);
    return normsKeys && wired && group.outputs.length === 1;
  },
  launches(site) {
    const parts = partsOf(site.group);
    const { op, heads, valueDim } = parts.node;
    const across = ceilDiv(valueDim, COLUMNS);
    return [
      site.launch(
        op,
        THREADS,
        (step) => [across, heads, step.spans],
        (io) => recur(io, parts),
      ),
    ];
  },
};
