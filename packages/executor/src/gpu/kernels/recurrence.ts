import { channelsOf, isOp, type NodeOf, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { STATE_FORMATS } from "@plumbline/vocab/internal";
import { declaring } from "../../backend/declare.js";
import { hasScales, type Recurrence, sectionsOf, stateFormatOf } from "../../backend/recurrence.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { Group, PlannedNode } from "../../plan/plan.js";
import { Strided } from "../layouts/strided.js";
import type { GpuKernel, Io } from "../site.js";
import { Floats, inputRun, vectorOf } from "./activations.js";
import { addDot, type F32, ifBelow, lanesOf, maxOf, type Quad, softplus, sumOf, type U32 } from "./arithmetic.js";
import { queryTile, tokenRow } from "./batch.js";
import { gdnGate, valueAt } from "./gates.js";
import { FEW_ROWS } from "./gemv.js";
import { type Rows, StateColumn } from "./state-column.js";

const { clamp, exp, f32, fma, inverseSqrt, min, u32, vec4f } = wgsl;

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

/** What a thread reads of a row: its quads of the query and the key, and what makes the gates. */
interface RowInputs {
  readonly q: Quad[];
  readonly key: Quad[];
  readonly gates: F32[];
  readonly snapshot: U32;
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

/** What a row comes to without the state. With no norm, there are no factors. */
interface RowFacts {
  readonly strength: F32;
  readonly decay: F32;
  readonly kq: F32;
  readonly keyFactor?: F32;
  readonly queryFactor?: F32;
  readonly snapshot: U32;
}

/** A row's queries and keys in workgroup memory. The spare quad keeps the rows in different banks. */
function blockLayout(quads: number): Strided<"row" | "quad"> {
  return new Strided({ row: COLUMNS, quad: 2 * LANES * quads + 1 });
}

/** Workgroup memory that a block of rows takes beside that: values, facts and sums. */
const BLOCK_BYTES = 8192;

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
  const loadValue = (row: U32): F32 => k.let("v", inputRun(io, source, row, width).at(valueColumn.add(values)));
  const load = (row: U32): RowInputs => {
    const [q, key] = [queries, keys].map((section) => {
      const start = k.let("start", row.mul(width).add(shared.add(section)));
      const aligned = [keyDim, width, section].every((count) => count % 4 === 0);
      const floats = new Floats(k, io.input(source, "vec4f"), start, keyDim, aligned);
      return times(quads, (i) => k.let("x", floats.quad(lane.add(i * LANES), (i + 1) * LANES)));
    });
    return { q, key, gates: gateInputs(io, parts, row, head), snapshot: k.let("copy", tokenRow(io, row).snapshot) };
  };
  const ownPairs = ({ q, key }: RowInputs) => ({ kq: [key, q], ...(norm && { kk: [key, key], qq: [q, q] }) });
  // The new state's product with the query follows from the old one's, so all sums can be taken at once.
  const statePairs = (q: Quad[], key: Quad[]) => ({ hq: [own, q], ...(corrects && { hk: [own, key] }) });
  const factsOf = ({ gates, snapshot }: RowInputs, { kq, kk, qq }: Record<"kq" | "kk" | "qq", F32>): RowFacts => {
    const [keyFactor, queryFactor] = norm
      ? [kk, qq].map((sum) => k.let("factor", inverseSqrt(sum.add(norm.epsilon))))
      : [];
    return { ...gatesOf(io, parts, gates, head), kq, keyFactor, queryFactor, snapshot };
  };
  const advance = (row: U32, key: Quad[], v: F32, facts: RowFacts, sums: Record<"hq" | "hk", F32>): void => {
    const { strength, decay, kq, keyFactor, queryFactor, snapshot } = facts;
    const normed = (x: F32, factor?: F32): F32 => (factor ? x.mul(factor) : x);
    const news = corrects ? fma(decay.neg(), normed(sums.hk, keyFactor), v) : v;
    const u = k.let("u", normed(strength.mul(news), keyFactor));
    const renewed = own.map((old, i) => k.let("renewed", fma(key[i], u, old.mul(decay))));
    for (const [i, kept] of state.rounded(renewed, (bits) => largestOf(io, bits)).entries()) own[i].set(kept);
    if (io.site.stage.maxRows > 1) {
      k.if(snapshot.gt(0), () => {
        const copy = state.within(snapshot.sub(1).mul(heads).add(head));
        eachOwn((values, rows) => copy.store(rows, values));
      });
    }

    const read = normed(fma(kq, u, decay.mul(sums.hq)), queryFactor);
    const result =
      node.op === "ssm_update" ? fma(vectorOf(io, node.skips).at(head), v, read) : read.mul(keyDim ** -0.5);
    const { buffer, start } = io.output(node.name, "f32");
    k.if(lane.eq(0), () => ifColumn(() => buffer.store(row.mul(node.width).add(valueColumn.add(start)), result)));
  };

  const end = k.let("end", span.firstRow.add(span.spanRows));
  const rowByRow = (): void =>
    k.for("row", { from: span.firstRow, below: end }, (row) => {
      const [inputs, v] = [load(row), loadValue(row)];
      const pairs = { ...statePairs(inputs.q, inputs.key), ...ownPairs(inputs) };
      const sums = summed<"hq" | "hk" | "kq" | "kk" | "qq">(io, row, pairs);
      advance(row, inputs.key, v, factsOf(inputs, sums), sums);
    });

  const layout = blockLayout(quads);
  /** The lanes of each column first work out one row of a block, which leaves little to do in order. */
  const blockByBlock = (): void => {
    const staged = k.workgroup("staged", "vec4f", layout.end);
    const stagedValues = k.workgroup("stagedValues", "f32", COLUMNS * COLUMNS);
    const stagedFacts = k.workgroup("stagedFacts", "vec4f", 2 * COLUMNS);
    const place = k.let("place", k.localIndex.mod(COLUMNS));
    const quadAt = (row: U32, i: number): U32 => layout.index({ row, quad: lane.add(i * LANES) });
    k.for("first", { from: span.firstRow, below: end, step: COLUMNS }, (first) => {
      const rowAt = (offset: U32): U32 => k.let("row", min(first.add(offset), end.sub(1)));
      const inputs = load(rowAt(place));
      const ownValues = times(COLUMNS / LANES, (i) => loadValue(rowAt(lane.add(i * LANES))));
      const facts = factsOf(inputs, summed<"kq" | "kk" | "qq">(io, u32(0), ownPairs(inputs)));
      for (const [i, quad] of [...inputs.q, ...inputs.key].entries()) staged.store(quadAt(place, i), quad);
      for (const [i, value] of ownValues.entries()) stagedValues.store(k.localIndex.add(i * THREADS), value);
      k.if(lane.eq(0), () => {
        stagedFacts.store(place, vec4f(facts.strength, facts.decay, facts.kq, facts.keyFactor ?? 1));
        stagedFacts.store(place.add(COLUMNS), vec4f(facts.queryFactor ?? 1, f32(facts.snapshot), 0, 0));
      });
      k.barrier();
      k.for("offset", { below: min(end.sub(first), COLUMNS) }, (offset) => {
        const [q, key] = times(2, (half) =>
          times(quads, (i) => k.let("x", staged.at(quadAt(offset, half * quads + i)))),
        );
        const v = k.let("v", stagedValues.at(offset.mul(COLUMNS).add(place)));
        const [strength, decay, kq, keyFactor] = lanesOf(k.let("facts", stagedFacts.at(offset)));
        const [queryFactor, copy] = lanesOf(k.let("facts", stagedFacts.at(offset.add(COLUMNS))));
        const factors = norm && { keyFactor, queryFactor };
        const sums = summed<"hq" | "hk">(io, offset, statePairs(q, key));
        advance(first.add(offset), key, v, { strength, decay, kq, ...factors, snapshot: u32(copy) }, sums);
      });
    });
  };

  const { stage, capabilities } = io.site;
  const fits = 16 * layout.end + BLOCK_BYTES <= capabilities.workgroupBytes;
  if (stage.maxRows > FEW_ROWS && fits && !capabilities.compact) blockByBlock();
  else rowByRow();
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
