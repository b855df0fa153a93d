import { encodeValues } from "@plumbline/codecs";
import * as ir from "@plumbline/ir";
import { policyNamed } from "@plumbline/vocab";
import type { PolicyName } from "@plumbline/vocab/internal";
import { expect, onTestFinished } from "vitest";
import { threads } from "#platform";
import type { Backend, Runner, Span, WeightReader } from "../../src/backend/backend.js";
import { mix } from "../../src/base/gumbel.js";
import { type CpuOptions, cpuBackendOn, type Machine } from "../../src/cpu/backend.js";
import { MAX_BANK_BYTES } from "../../src/cpu/memory-map.js";
import { planGraph } from "../../src/plan/planner.js";
import { compilingAs } from "./quad-dot.js";
import { GREEDY } from "./tiny-model.js";

/** The largest relative error of one rounding in f32. */
export const ROUNDING = 2 ** -24;

export const BUILDS = ["relaxed", "plain"] as const;
/** The build for a dot product of four bytes differs from the relaxed one only in its int8 matmuls. */
export const MATMUL_BUILDS = [...BUILDS, "unsigned quads", "signed quads"] as const;

const ENGINES = {
  plain: () => Promise.reject(new Error("no relaxed SIMD")),
  relaxed: compilingAs("pmaddubsw"),
  "unsigned quads": compilingAs("vpdpbusd"),
  "signed quads": compilingAs("smull"),
};

export const LIMITS = { tokens: 128, outputs: 128, sequences: 4, context: 1024, pages: 64 };

/** The CPU backend, on this platform with some of it replaced. */
export function cpuOn(
  changes: Partial<Machine["threads"]> & { build?: keyof typeof ENGINES; bankBytes?: number } = {},
  options: CpuOptions = { threads: 2 },
): Backend {
  const { build, bankBytes = MAX_BANK_BYTES, ...platform } = changes;
  const engine = build && { compileRelaxed: ENGINES[build] };
  return cpuBackendOn({ threads: { ...threads, ...engine, ...platform }, bankBytes }, options);
}

export interface Model {
  readonly graph: ir.Graph;
  readonly read: WeightReader;
}

export async function load(backend: Backend, { graph, read }: Model, policy: PolicyName = "exact"): Promise<Runner> {
  const runner = await backend.load(planGraph(graph, backend, policyNamed(policy), LIMITS), read);
  onTestFinished(() => runner.dispose());
  return runner;
}

export function range(count: number, first = 0): number[] {
  return Array.from({ length: count }, (_, index) => first + index);
}

/** A span whose rows are all output rows. Each sequence has pages of its own, in falling order. */
export function spanOf(tokens: readonly number[], position = 0, sequence = 0): Span {
  const pages = range(20).map((index) => (19 - index) * 3 + sequence);
  return { sequence, tokens, position, pages, outputs: tokens.length, sampling: GREEDY };
}

/** Every f32 output of the graph, after one step. */
export async function valuesAfter(runner: Runner, ...spans: Span[]): Promise<Readonly<Record<string, Float32Array>>> {
  const read = Object.keys(runner.plan.outputs).filter((name) => name !== "token");
  return (await runner.step({ spans, read })).values;
}

export function expectWithin(
  label: string,
  found: Float32Array,
  expected: ArrayLike<number>,
  bound: (index: number) => number,
): void {
  expect(found.length, label).toBe(expected.length);
  const index = found.findIndex((value, at) => !(Math.abs(value - expected[at]) <= bound(at)));
  if (index >= 0) expect.fail(`${label}[${index}] is ${found[index]}; expected ${expected[index]} ± ${bound(index)}.`);
}

/** Builds a graph whose inputs are rows of tables: token t brings in row t. */
export class Rig {
  readonly #builder = new ir.GraphBuilder();
  readonly #stored = new Map<string, Uint8Array>();
  #draws = 0;

  /** Seeded, from −1 to 1. */
  readonly uniform = (): number => mix(++this.#draws) / 2 ** 31 - 1;

  random(length: number, size = 1): Float32Array {
    return Float32Array.from({ length }, () => size * this.uniform());
  }

  stored(format: ir.WeightFormat, rows: number, columns: number, bytes: Uint8Array): ir.Weight {
    const name = `w${this.#stored.size}`;
    this.#stored.set(name, bytes);
    return { name, format, rows, columns };
  }

  weight(values: ArrayLike<number>, columns = values.length, format: ir.WeightFormat = "f32"): ir.Weight {
    return this.stored(format, values.length / columns, columns, encodeValues(format, Float32Array.from(values)));
  }

  embed(table: ir.Weight, by?: "position"): ir.Value {
    return ir.embed(this.#builder, table, by);
  }

  input(values: ArrayLike<number>, width = values.length): ir.Value {
    return this.embed(this.weight(values, width));
  }

  finish(...outputs: ir.Value[]): Model {
    const read: WeightReader = async ({ name, rows }, firstRow, rowCount) => {
      const bytes = this.#stored.get(name) as Uint8Array;
      return bytes.subarray((firstRow * bytes.length) / rows, ((firstRow + rowCount) * bytes.length) / rows);
    };
    return { graph: this.#builder.finish(...outputs), read };
  }
}
