import { type BufferRef, type Expr, type ProgramBuilder, wgsl } from "@plumbline/ir";
import type { ScalarOrVector, Var } from "@plumbline/ir/internal";
import type { Io } from "../site.js";
import type { U32 } from "./arithmetic.js";

const { min, u32 } = wgsl;

type Number32 = ScalarOrVector<"f32" | "u32">;

/** A number that no compiler knows. As a loop's step it discourages unrolling, though NVIDIA's unrolls any loop of matrix operations. */
export function hidden({ k }: Io, count: number): U32 {
  return min(k.workgroupCount.x, 1).mul(count);
}

/** A loop's bound, hidden from a compact device's compiler so that it cannot unroll the loop. */
export function rolled(io: Io, count: number): U32 | number {
  return io.site.capabilities.compact ? hidden(io, count) : count;
}

/** Folds over the indices below `count`: unrolled, or as a loop on a compact device. */
export function foldOver<T extends Number32>(
  io: Io,
  name: string,
  count: number,
  initial: Expr<T>,
  combine: (total: Expr<T>, index: U32) => Expr<T>,
): Expr<T> {
  const total = io.k.var(name, initial);
  const step = (index: U32): void => total.set(combine(total, index));
  if (io.site.capabilities.compact) io.k.for("i", { below: rolled(io, count) }, step);
  else for (let index = 0; index < count; index++) step(u32(index));
  return total;
}

export function sumOver(io: Io, name: string, count: number, term: (index: U32) => Expr<"f32">): Expr<"f32"> {
  return foldOver(io, name, count, wgsl.f32(0), (sum, index) => sum.add(term(index)));
}

/** Combines one value from each of `threads` invocations; all get the result. It holds two barriers. */
export function reduce<T extends Number32>(
  io: Io,
  name: string,
  threads: number,
  value: Expr<T>,
  combine: (a: Expr<T>, b: Expr<T>) => Expr<T>,
): Expr<T> {
  const { k } = io;
  const width = 16;
  const t = k.localIndex;
  const all = k.workgroup(`${name}ByThread`, value.type, threads) as BufferRef;
  const some = k.workgroup(`${name}ByColumn`, value.type, width) as BufferRef;
  const gather = (count: number, at: (index: U32) => Expr): Expr<T> =>
    foldOver(io, name, count - 1, at(u32(0)) as Expr<T>, (total, index) =>
      combine(total, k.let("part", at(index.add(1)) as Expr<T>)),
    );
  all.store(t, value as Expr<"f32">);
  k.barrier();
  k.if(t.lt(width), () =>
    some.store(t, gather(threads / width, (row) => all.at(t.add(row.mul(width)))) as Expr<"f32">),
  );
  k.barrier();
  return gather(width, (column) => some.at(column));
}

/** Names a value, so that it is worked out where this is called. */
export type Keep = <T extends "u32" | "vec4u">(name: string, value: Expr<T>) => Expr<T>;

/** Values that one turn of a loop loads for the next, so that the code that uses them is written only once. */
export class Held {
  readonly #vars: Var<"u32" | "vec4u">[] = [];

  constructor(private readonly k: ProgramBuilder) {}

  readonly first: Keep = (name, value) => {
    const held = this.k.var(name, value);
    this.#vars.push(held as Var<"u32" | "vec4u">);
    return held;
  };

  /** For the same values, in the same order. */
  again(): Keep {
    const vars = this.#vars.values();
    return (_name, value) => {
      const held = vars.next().value as Var<typeof value.type>;
      held.set(value as never);
      return held;
    };
  }
}
