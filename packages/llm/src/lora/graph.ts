// Adds adapters to a model's finished graph, so that no family needs to know of them.
import { decodeValues, encodeValues } from "@plumbline/codecs";
import type { WeightReader } from "@plumbline/executor";
import { embed, GraphBuilder, lora, type Node, type Value, type Weight } from "@plumbline/ir";
import { tensorBytes } from "../formats/tensor.js";
import type { Base } from "./fit.js";
import type { Adapter, Matrix } from "./open.js";

export type Runnable = Pick<Base, "graph" | "read">;

/** Kernels take each adapter's rows in whole tiles of this many. */
const TILE_ROWS = 8;

/** A matrix, and where its first value lies in a larger one. */
interface Block {
  readonly matrix: Matrix;
  readonly row?: number;
  readonly column?: number;
}

function padded(count: number): number {
  return TILE_ROWS * Math.ceil(count / TILE_ROWS);
}

function matrixOf(values: readonly number[] | Float32Array, columns: number): Matrix {
  return {
    format: "f32",
    rows: values.length / columns,
    columns,
    bytes: encodeValues("f32", Float32Array.from(values)),
  };
}

function identity(size: number): Matrix {
  return matrixOf(
    new Float32Array(size * size).map((_, at) => Number(at % (size + 1) === 0)),
    size,
  );
}

function transpose({ format, rows, columns, bytes }: Matrix): Matrix {
  const values = decodeValues(format, bytes);
  return matrixOf(
    values.map((_, at) => values[(at % rows) * columns + Math.floor(at / rows)]),
    rows,
  );
}

/** Some rows of a weight that is zero outside its blocks. */
function rowsOf({ format, columns }: Weight, blocks: readonly Block[], firstRow: number, rowCount: number): Uint8Array {
  const values = new Float32Array(rowCount * columns);
  for (const { matrix, row = 0, column = 0 } of blocks) {
    const [start, end] = [Math.max(firstRow, row), Math.min(firstRow + rowCount, row + matrix.rows)];
    if (start >= end) continue;
    const [from, to] = [start, end].map((each) => tensorBytes({ ...matrix, rows: each - row }));
    const own = decodeValues(matrix.format, matrix.bytes.slice(from, to));
    for (let each = 0; each < end - start; each++) {
      const at = (start - firstRow + each) * columns + column;
      values.set(own.subarray(each * matrix.columns, (each + 1) * matrix.columns), at);
    }
  }
  return encodeValues(format, values);
}

class AdaptedGraph {
  readonly builder = new GraphBuilder();
  readonly blocks = new Map<string, readonly Block[]>();
  readonly #routes = new Map<string, Value>();

  constructor(private readonly slots: readonly (Adapter | undefined)[]) {}

  /** A node's result with each row's adapter applied. Only the adapters that change this node take room in it. */
  adapt(node: Node, base: Value): Value {
    const updates = this.slots.flatMap((adapter) => adapter?.get(node.name) ?? []);
    if (updates.length === 0) return base;
    const routes = this.#routesFor(node, updates.length);
    const rank = padded(Math.max(...updates.map(({ right }) => right.rows)));
    const stack = (name: string, matrices: readonly Matrix[], rows: number, columns: number): Weight =>
      this.#weight(
        name,
        matrices.length * rows,
        columns,
        matrices.map((matrix, index) => ({ matrix, row: index * rows })),
      );
    const [lefts, rights] = [updates.map(({ left }) => left), updates.map(({ right }) => right)];

    base.name = `${node.name}.base`;
    return this.builder.scope(node.name, () => {
      if (node.op !== "embed") {
        const [x] = base.inputs;
        return lora(
          base,
          x,
          routes,
          stack("lora_a", rights, rank, x.width),
          stack("lora_b", lefts, padded(node.width), rank),
        );
      }
      // A token looks up every adapter's row, side by side, and then A only picks out its own.
      const width = updates.length * rank;
      const table = this.#weight(
        "lora_table",
        node.weight.rows,
        width,
        lefts.map((matrix, index) => ({ matrix, column: index * rank })),
      );
      const x = embed(this.builder, table, node.by, node.scale);
      const a = stack("lora_a", [identity(width)], width, width);
      return lora(base, x, routes, a, stack("lora_b", rights.map(transpose), padded(node.width), rank));
    });
  }

  /** Nodes that are routed alike, as most are, share one lookup. */
  #routesFor({ name }: Node, count: number): Value {
    let next = 0;
    const table = this.slots.flatMap((adapter) => {
      const update = adapter?.get(name);
      return update ? [next++, update.scale] : [count, 0];
    });
    const known = this.#routes.get(table.join());
    if (known) return known;
    const own = `lora.routes_${this.#routes.size}`;
    const weight = this.#weight(`${own}.weight`, this.slots.length, 2, [{ matrix: matrixOf(table, 2) }]);
    const routes = embed(this.builder, weight, "adapter").named(own);
    this.#routes.set(table.join(), routes);
    return routes;
  }

  #weight(stem: string, rows: number, columns: number, blocks: readonly Block[]): Weight {
    const name = this.builder.scoped(stem);
    const narrow = (["f16", "bf16"] as const).find((each) => blocks.every(({ matrix }) => matrix.format === each));
    this.blocks.set(name, blocks);
    return { name, format: narrow ?? "f32", rows, columns };
  }
}

/** The model in which a request's `adapter` is a place in `slots`. An empty slot applies none. */
export function withAdapters(base: Runnable, slots: readonly (Adapter | undefined)[]): Runnable {
  const adapted = new AdaptedGraph(slots);
  const { builder, blocks } = adapted;
  const values = new Map<string, Value>();
  const valueNamed = (name: string): Value => values.get(name) as Value;
  for (const node of base.graph.nodes) {
    const value = adapted.adapt(node, builder.append(node, node.inputs.map(valueNamed), node.width, node.rows));
    values.set(node.name, value.named(node.name));
  }
  const read: WeightReader = async (weight, firstRow, rowCount, spare) => {
    const own = blocks.get(weight.name);
    return own ? rowsOf(weight, own, firstRow, rowCount) : base.read(weight, firstRow, rowCount, spare);
  };
  return { graph: { ...base.graph, ...builder.finish(...base.graph.outputs.map(valueNamed)) }, read };
}
