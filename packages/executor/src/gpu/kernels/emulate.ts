import { type NodeOf, type ProgramBuilder, wgsl } from "@plumbline/ir";
import {
  declareEmulation,
  E4M3,
  type Emulation,
  emulationOf,
  type Grid,
  scalesByExpert,
} from "../../backend/emulation.js";
import type { GpuKernel, Io } from "../site.js";
import { type Floats, inputRun, vectorOf } from "./activations.js";
import { type F32, isNonFinite, type U32 } from "./arithmetic.js";
import { reduce } from "./loops.js";

const { abs, bitcast, f32, max, min, round, select, u32 } = wgsl;

type ActQuant = NodeOf<"act_quant">;

/** Some of a run's values, as `for` takes them. */
interface Share {
  readonly from: U32;
  readonly below: U32 | number;
  readonly step?: number;
}

const THREADS = 64;
/** WGSL's division is accurate only for divisors of normal size. */
const SMALLEST_DIVISOR = 2 ** -126;

/** The nearest value on a grid, ties to even. */
function nearestOn(k: ProgramBuilder, { mantissaBits, smallestNormal, largest }: Grid, value: F32): F32 {
  const size = k.let("size", min(abs(value), largest));
  const bits = k.let("sizeBits", bitcast("u32", size));
  const dropped = 23 - mantissaBits;
  const raised = bits.add(bits.shr(dropped).and(1)).add(2 ** (dropped - 1) - 1);
  const normal = bitcast("f32", raised.shr(dropped).shl(dropped));
  const spacing = smallestNormal / 2 ** mantissaBits;
  const rounded =
    spacing > 0 ? select(normal, round(size.mul(1 / spacing)).mul(spacing), size.lt(smallestNormal)) : normal;
  return bitcast("f32", bitcast("u32", rounded).or(bitcast("u32", value).and(0x80000000)));
}

/** As integers, magnitudes order like the floats, with infinity and NaN on top. Clamping would hide those. */
function greatestBits(io: Io, x: Floats, share: Share): U32 {
  const bits = io.k.var("greatestBits", u32(0));
  io.k.for("i", share, (i) => bits.set(max(bits, bitcast("u32", x.at(i)).and(0x7fffffff))));
  io.flagNonFinite(isNonFinite(bits));
  return bits;
}

function calibratedScale(io: Io, node: ActQuant, row: U32, run: U32): F32 | undefined {
  const { scales, inputs, width, length } = node;
  if (!scales) return undefined;
  const expert = scalesByExpert(node) ? u32(inputRun(io, inputs[1], row, (2 * width) / length).at(run)) : u32(0);
  return io.k.let("calibrated", vectorOf(io, scales).at(min(expert, scales.columns - 1)));
}

function scaleOf(k: ProgramBuilder, { grid, scale }: Emulation, bits: U32, runScale: F32 | undefined): F32 {
  const fitting = bitcast("f32", bits).div(grid.largest);
  if (scale === "none") return f32(1);
  if (scale === "e8m0") return bitcast("f32", bits.and(0x7f800000)).mul(2 ** -Math.floor(Math.log2(grid.largest)));
  if (scale === "f32" || !runScale) return runScale ?? fitting;
  return nearestOn(k, E4M3, k.let("ratio", fitting.div(max(runScale, SMALLEST_DIVISOR)))).mul(runScale);
}

/** A workgroup takes a run. Its threads take a group each, or share the values where the run is one group. */
function emulate(io: Io, node: ActQuant, emulation: Emulation): void {
  const { k } = io;
  const { length } = node;
  const { grid, group } = emulation;
  const { x: run, y: row } = k.workgroupId;
  const place = k.let("place", row.mul(node.width / length).add(run));
  const x = inputRun(io, node.inputs[0], node.share ? row : place, length);
  const strided = { from: k.localIndex, below: length, step: THREADS };
  const runBits = (): U32 => reduce(io, "runBits", THREADS, greatestBits(io, x, strided), (a, b) => max(a, b));
  const ownScale = (): F32 => k.let("runScale", bitcast("f32", runBits()).div(grid.largest * E4M3.largest));
  const runScale = calibratedScale(io, node, row, run) ?? (emulation.scale === "e4m3" ? ownScale() : undefined);

  const { buffer, start } = io.output(node.name, "f32");
  const store = (share: Share, bits: U32): void => {
    const scale = k.let("scale", scaleOf(k, emulation, bits, runScale));
    k.for("i", share, (i) => {
      const scaled = k.let("scaled", emulation.scale === "none" ? x.at(i) : x.at(i).div(max(scale, SMALLEST_DIVISOR)));
      buffer.store(place.mul(length).add(i.add(start)), nearestOn(k, grid, scaled).mul(scale));
    });
  };
  if (group >= length && emulation.scale !== "e4m3") store(strided, runBits());
  else {
    k.for("first", { from: k.localIndex.mul(group), below: length, step: THREADS * group }, (first) => {
      const share = { from: first, below: k.let("end", min(first.add(group), length)) };
      store(share, greatestBits(io, x, share));
    });
  }
}

/** Rounds activations to a format that the GPU has no arithmetic for, and keeps them as f32. */
export const emulateKernel: GpuKernel = {
  id: "emulate",
  ops: ["act_quant"],
  declare: declareEmulation,
  launches(site) {
    const node = site.group.nodes[0] as ActQuant;
    const body = (io: Io): void => emulate(io, node, emulationOf(node) as Emulation);
    return [site.launch("emulate", THREADS, (step) => [node.width / node.length, step[site.rows], 1], body)];
  },
};
