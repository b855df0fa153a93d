// Matmuls of one input, such as q, k and v, as one matmul of their matrices end to end. A program then has one copy of
// its code, where it would have one for each: it compiles sooner, and a layer's programs fit the instruction cache.
import { packingOf, partsOf, TILE_ROWS } from "../packing.js";
import { BINDING_FLOATS, type Site, vectorsOf } from "../site.js";
import type { Job, Matmul } from "./projection.js";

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
