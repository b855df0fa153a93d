import { type NodeOf, wgsl } from "@plumbline/ir";
import { STATE_FORMATS } from "@plumbline/vocab/internal";
import { declaring } from "../../backend/declare.js";
import { type State, stateFormatOf, stateWords } from "../../backend/recurrence.js";
import { ceilDiv, times } from "../../base/counting.js";
import type { PlannedNode } from "../../plan/plan.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun, vectorOf } from "./activations.js";
import { type F32, lanesOf, silu, type U32 } from "./arithmetic.js";
import { queryTile, tokenRow } from "./batch.js";
import { type Rows, StateColumn } from "./state-column.js";

const { f32, fma, u32, vec4f } = wgsl;

const THREADS = 128;
/** Each workgroup of a copy goes round again if there are more words than these have threads. */
const MOST_WORKGROUPS = 1024;

function snapshot(io: Io, size: number): void {
  const { k, state } = io;
  const span = queryTile(io, k.workgroupId.y);
  const { sequence, position } = tokenRow(io, span.firstRow);
  k.for("i", { from: k.globalId.x, below: size, step: k.workgroupCount.x.mul(THREADS) }, (i) => {
    const own = k.let("own", sequence.mul(size).add(i));
    k.if(position.eq(0), () => state.store(own, u32(0)));
    k.if(span.snapshot.gt(0), () => state.store(span.snapshot.sub(1).mul(size).add(i), state.at(own)));
  });
}

/** Clears the state of a sequence that is starting, and makes the copies that are asked for. Most steps skip it. */
export const snapshotKernel: GpuKernel = {
  id: "snapshot",
  ops: ["state_snapshot"],
  declare: declaring({ state_snapshot: STATE_FORMATS.map((state) => ({ state })) }),
  launches(site) {
    const node = site.group.nodes[0] as State & PlannedNode;
    const size = stateWords(node, stateFormatOf(node));
    const across = Math.min(MOST_WORKGROUPS, ceilDiv(size, THREADS));
    return [
      site.launch(
        "snapshot",
        THREADS,
        (step) => (step.preparesState ? [across, step.spans, 1] : undefined),
        (io) => snapshot(io, size),
      ),
    ];
  },
};

/** A thread takes one channel through one tile of rows. Only the one with a span's first tile touches the state. */
function convolve(io: Io, node: NodeOf<"conv1d_update"> & PlannedNode, channel: U32): void {
  const { k } = io;
  const { width } = node;
  const past = node.taps.columns / width - 1;
  const { firstRow, rows, spanRows } = queryTile(io, k.workgroupId.y);
  const { sequence } = tokenRow(io, firstRow);
  const x = (row: U32): F32 => inputRun(io, node.inputs[0], row, width).at(channel);
  const state = new StateColumn(
    io,
    { of: "window", height: past, columns: width },
    stateFormatOf(node),
    sequence,
    channel,
  );
  const quads = times(ceilDiv(past, 4), (quad): Rows => ({ first: u32(4 * quad), least: 4 * quad, most: 4 * quad }));
  const kept = (value: F32): F32 => state.rounded([vec4f(value)])[0].x;
  const taps = times(past + 1, (tap) => k.let("tap", vectorOf(io, node.taps).at(channel.add(tap * width))));
  const bias = node.bias ? k.let("bias", vectorOf(io, node.bias).at(channel)) : f32(0);
  const window = times(past, () => k.var("window", f32(0)));
  const fillBefore = (row: U32): void => {
    for (const [age, value] of window.entries()) value.set(kept(k.let("earlier", x(row.sub(past - age)))));
  };
  k.if(
    spanRows.gt(0),
    () => {
      const stored = quads.flatMap((rows) => lanesOf(state.load(rows)));
      for (const [age, value] of window.entries()) value.set(stored[age]);
    },
    () => fillBefore(firstRow),
  );

  const storeIn = (target: StateColumn): void => {
    for (const rows of quads) target.store(rows, vec4f(...times(4, (lane) => window[rows.least + lane] ?? f32(0))));
  };

  const { buffer, start } = io.output(node.name, "f32");
  k.for("row", { from: firstRow, below: firstRow.add(rows) }, (row) => {
    const values = [...window, k.let("newest", x(row))];
    const sum = values.reduce((total: F32, value, tap) => fma(value, taps[tap], total), bias);
    buffer.store(row.mul(width).add(channel.add(start)), node.silu ? silu(k, k.let("sum", sum)) : sum);
    for (const [age, value] of window.entries()) value.set(age === past - 1 ? kept(values[past]) : values[age + 1]);
    if (io.site.stage.maxRows === 1) return;
    const copy = k.let("copy", tokenRow(io, row).snapshot);
    k.if(copy.gt(0), () => storeIn(state.within(copy.sub(1))));
  });
  k.if(spanRows.gt(rows), () => fillBefore(firstRow.add(spanRows)));
  k.if(spanRows.gt(0), () => storeIn(state));
}

export const convolutionKernel: GpuKernel = {
  id: "convolution",
  ops: ["conv1d_update"],
  declare: declaring({ conv1d_update: STATE_FORMATS.map((state) => ({ state, compute: "f32" })) }),
  launches(site) {
    const node = site.group.nodes[0] as NodeOf<"conv1d_update"> & PlannedNode;
    const body = (io: Io): void => {
      const channel = io.k.globalId.x;
      io.k.if(channel.lt(node.width), () => convolve(io, node, channel));
    };
    return [site.launch("convolution", THREADS, (step) => [ceilDiv(node.width, THREADS), step.tiles, 1], body)];
  },
};
