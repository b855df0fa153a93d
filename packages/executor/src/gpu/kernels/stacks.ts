// Matmuls of one input, such as q, k and v, as one matmul of their matrices end to end. A program then has one copy of
// its code, where it would have one for each: it compiles sooner, and a layer's programs fit the instruction cache.
import { wgsl } from "@plumbline/ir";
import { packingOf, partsOf, TILE_ROWS } from "../packing.js";
import { BINDING_FLOATS, type Io, type Site, vectorsOf } from "../site.js";
import type { F32, U32 } from "./arithmetic.js";
import type { Job, Matmul } from "./projection.js";

const { bitcast, select, u32 } = wgsl;

/** The two as one, if the second's weights and biases can go on where the first's end. */
function joined(first: Matmul, second: Matmul, { group, capabilities }: Site): Matmul | undefined {
  const width = first.width + second.width;
  const weight = { ...first.weight, rows: width };
  const [start, next] = [first, second].map(
    ({ bias }) => vectorsOf(group).find(({ weight }) => weight.name === bias?.name)?.start,
  );
  // Other stages may bind each matrix alone.
  const bytes = (first.width / TILE_ROWS) * packingOf(weight).tileBytes;
  const isAligned = first.width % TILE_ROWS === 0 && bytes % (4 * BINDING_FLOATS) === 0;
  const areBiasesNext = next === (start === undefined ? undefined : start + first.width);
  if (second.weight.format !== weight.format || !isAligned || !areBiasesNext) return undefined;
  if (partsOf(weight, capabilities).length > 1) return undefined;
  const bias = first.bias && { ...first.bias, columns: width };
  return { ...first, width, weight, bias, stack: [...(first.stack ?? [first]), second] };
}

/** Joins what it can of neighbouring jobs. Where there are several, each is one matmul with no epilogue. */
export function stacked(jobs: readonly Job[], site: Site): Job[] {
  const done: Job[] = [];
  for (const job of jobs) {
    const last = done.at(-1);
    const both = last && joined(last.matmuls[0], job.matmuls[0], site);
    if (both) done[done.length - 1] = { ...last, matmuls: [both] };
    else done.push(job);
  }
  return done;
}

/** Stores a column of a stack's result in the output that it belongs to. */
export function storeStacked(io: Io, stack: readonly Matmul[], row: U32, column: U32, value: F32): void {
  const outputs = stack.map(({ name }) => io.output<"f32" | "u32">(name, "f32"));
  let [firstColumn, place] = [0, u32(0)];
  for (const [index, { width }] of stack.entries()) {
    const own = row.mul(width).add(outputs[index].start).add(column.sub(firstColumn));
    place = index === 0 ? own : select(place, own, column.ge(firstColumn));
    firstColumn += width;
  }
  const [{ buffer }] = outputs;
  buffer.store(place, bitcast(buffer.element, value));
}
