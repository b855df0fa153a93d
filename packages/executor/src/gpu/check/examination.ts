import { hasTrait, isOp, type NodeOf, type OpWith, opsWith, weightsOf, yieldsTokens } from "@plumbline/ir";
import { PAGE_TOKENS, type Span } from "../../backend/backend.js";
import { cacheFormatOf, isScaled } from "../../backend/cache-format.js";
import { times } from "../../base/counting.js";
import { mix } from "../../base/gumbel.js";
import type { PlannedNode } from "../../plan/plan.js";
import {
  type Bounded,
  type BoundedEntry,
  type BoundedRow,
  evaluateNodes,
  firstViolation,
  rowsOf,
} from "../../reference/bounds.js";
import { tableRow } from "../../reference/ops/embed.js";
import { cacheIndex } from "../../reference/ops/kv-write.js";
import { BLOCK } from "../packing.js";
import type { GpuRunner, GroupRun } from "../runner.js";
import { coarseRow, denseRow, logitsRow, routesRow, sparseRow } from "./inputs.js";
import { StoredValue } from "./layouts.js";
import { StateTrial } from "./states.js";
import { StoredCache } from "./stored-cache.js";
import { chosenRows, dependsOnPlace, type Trial } from "./trials.js";
import type { WeightSample } from "./weights.js";

/** An input's rows repeat after this many, so that the reference computes a few and every row can be compared. */
const PATTERNS = 3;
const PARTS = ["key", "value"] as const;

type Cache = NodeOf<"kv_write"> & PlannedNode;

/** Seeded values are never subnormal, so they carry no error. */
function given(values: Float32Array): Bounded {
  return { values, errors: new Float64Array(values.length) };
}

/** If a node takes that input as routes, what they choose among and how many there are. */
function routingOf(node: PlannedNode, input: string): { experts: number; used: number } | undefined {
  if (node.inputs[1] !== input) return undefined;
  if (hasTrait(node, "routed")) return node;
  if (!isOp(node, "act_quant") || !node.scales) return undefined;
  return { experts: node.scales.columns, used: node.width / node.length };
}

function pageCount({ pages }: Span): number {
  return Math.max(...pages) + 1;
}

function mismatch(place: string, expected: Bounded, actual: ArrayLike<number>): string | undefined {
  const at = firstViolation(expected, actual);
  if (at < 0) return undefined;
  const [found, wanted] = [actual[at], expected.values[at]].map((value) => Number(value.toPrecision(8)));
  return `${place} gave ${found} where the reference has ${wanted} ± ${expected.errors[at].toPrecision(2)}`;
}

/** One trial's inputs, for the device and for the reference, and the comparison of what each makes of them. */
export class Examination {
  readonly #rows: BoundedRow[];
  readonly #caches = new Map<string, BoundedEntry[]>();
  readonly #state: StateTrial;

  constructor(
    private readonly trial: Trial,
    private readonly runner: GpuRunner,
    /** Every node that the group can read, by name. */
    private readonly nodes: ReadonlyMap<string, PlannedNode>,
  ) {
    this.#rows = rowsOf([trial.span]);
    this.#state = new StateTrial(trial, nodes);
  }

  /** Describes the first value that leaves its bound, if any does. */
  async run(weights: WeightSample): Promise<string | undefined> {
    const { stage, group, span } = this.trial;
    const outputs = group.nodes.filter((node) => group.outputs.includes(node.name) && !yieldsTokens(node));
    const stored = outputs.map((node) => this.#stored(node));
    const writer = group.nodes.find((node): node is Cache => node.op === "kv_write");
    const cache = writer && new StoredCache(writer, pageCount(span));
    const writes = [
      ...group.inputs.flatMap((name, index) => this.#fillInput(name, index)),
      ...this.#fillCache(),
      ...this.#state.writes,
    ];
    const reads = [...stored.flatMap(({ pieces }) => pieces), ...(cache ? [cache.piece] : []), ...this.#state.reads];
    const { tokens, data } = await this.runner.runGroup({ stage, group, span, writes, reads });

    const expected = this.#evaluate(weights);
    const problems = outputs.flatMap((node, index) => {
      const own = data.splice(0, stored[index].pieces.length);
      return this.#compare(node, expected, (row) => stored[index].decode(own, row));
    });
    const sampler = group.nodes.find(yieldsTokens);
    if (sampler) problems.push(...this.#compare(sampler, expected, (row) => [tokens[row]]));
    if (writer && cache) problems.push(...this.#compareCache(writer, cache, data[0], this.#rows.filter(expected)));
    for (const [name, states] of this.#state.expected) {
      problems.push(...states.map((state, sequence) => mismatch(name, state, this.#state.decode(data[sequence]))));
    }
    return problems.find((problem) => problem !== undefined);
  }

  #has(...ops: string[]): boolean {
    return this.trial.group.nodes.some((node) => isOp(node, ...ops));
  }

  #rowsOf({ rows }: PlannedNode): BoundedRow[] {
    return this.#rows.filter((row) => rows === "tokens" || row.isOutput);
  }

  #stored(node: PlannedNode): StoredValue {
    return new StoredValue(node, this.#rowsOf(node).length, this.trial.stage.maxRows);
  }

  /** Counted from the last row, since the last rows are the output rows. */
  #patternOf({ position }: BoundedRow): number {
    return (this.trial.span.position + this.#rows.length - 1 - position) % PATTERNS;
  }

  #expertRows({ weight, experts, used }: NodeOf<OpWith<"routed">>): number[] {
    const rows = weight.rows / experts;
    const chosen = chosenRows(this.trial.group, { ...weight, rows }, this.runner.capabilities);
    const routed = times(PATTERNS, (pattern) => [...routesRow(experts, used, pattern).subarray(0, used)]).flat();
    return [...new Set(routed)].flatMap((expert) => chosen.map((row) => expert * rows + row));
  }

  /** Reads the weight rows that `run` needs. */
  async fetch(weights: WeightSample): Promise<void> {
    const { group } = this.trial;
    for (const node of group.nodes) {
      const lookedUp = isOp(node, "embed") ? this.#rows.map((row) => tableRow(node, row)) : undefined;
      const routed = hasTrait(node, "routed") ? this.#expertRows(node) : undefined;
      for (const weight of weightsOf([node])) {
        await weights.fetch(weight, lookedUp ?? routed ?? chosenRows(group, weight, this.runner.capabilities));
      }
    }
  }

  #fillInput(name: string, index: number): GroupRun["writes"] {
    const { group, span, seed } = this.trial;
    const node = this.nodes.get(name) as PlannedNode;
    const fillOf = (pattern: number): typeof denseRow => {
      if (this.#has("sample", "argmax")) {
        const position = span.position + span.tokens.length - 1 - pattern;
        return (width, rowSeed) => logitsRow(width, rowSeed, span.sampling, position);
      }
      if (this.#has(...opsWith("matmul"))) {
        if (name === group.nodes[0].inputs[0]) return sparseRow;
        // A residual that is added before the matmul has its values in the same places, so that the sum is sparse too.
        const isAddedFirst = this.#has("rms_norm") && group.nodes[1].op === "residual_add";
        return isAddedFirst ? (width) => sparseRow(width, mix(mix(seed) + pattern) + BLOCK) : denseRow;
      }
      // A sparse row shows a norm's dropped term; a dense one tries the rounding after it.
      return this.#has("rms_norm", "final_norm", "layer_norm") && pattern === 1 ? sparseRow : denseRow;
    };
    const routing = group.nodes.map((reader) => routingOf(reader, name)).find(Boolean);
    const rows = this.#rowsOf(node);
    const patterns = times(Math.min(PATTERNS, rows.length), (pattern) =>
      given(
        routing
          ? routesRow(routing.experts, routing.used, pattern)
          : fillOf(pattern)(node.width, mix(mix(seed + index) + pattern)),
      ),
    );
    for (const row of rows) row.values.set(name, patterns[this.#patternOf(row)]);
    return this.#stored(node).encode(rows.map((row) => patterns[this.#patternOf(row)].values));
  }

  /** Gives attention a key and a value at every position: windows on one long row, which is quick to make. */
  #fillCache(): GroupRun["writes"] {
    const { group, span, seed } = this.trial;
    const attention = group.nodes.find(({ op }) => op === "paged_attention");
    if (!attention) return [];
    const writer = this.nodes.get(attention.inputs[1]) as Cache;
    const width = writer.heads * writer.headDim;
    const length = pageCount(span) * PAGE_TOKENS;
    const fill = isScaled(cacheFormatOf(writer)) ? coarseRow : denseRow;
    const { values, errors } = given(fill(width + 2 * length, seed));
    const from = (start: number): Bounded => ({ values: values.subarray(start, start + width), errors });
    const cache = new StoredCache(writer, pageCount(span));
    const entries = times(length, (index) => ({ key: from(index), value: from(length + index) }));
    for (const [index, entry] of entries.entries()) {
      for (const part of PARTS) cache.set(part, index, entry[part].values);
    }
    this.#caches.set(writer.name, entries);
    return [cache.encode()];
  }

  /** Returns, for a row, the evaluated row that it must agree with, if there is one. */
  #evaluate(weights: WeightSample): (row: BoundedRow) => BoundedRow | undefined {
    const { group } = this.trial;
    const evaluate = (rows: readonly BoundedRow[]): void =>
      evaluateNodes(group.nodes, rows, {
        weights: weights.row,
        caches: this.#caches,
        states: this.#state.expected,
        chosen: ({ weight }) => chosenRows(this.trial.group, weight, this.runner.capabilities),
        chosenHeads: ({ heads }) => [...new Set([this.trial.seed % heads, heads - 1])],
      });
    if (!dependsOnPlace(group)) {
      const last = this.#rows.slice(-PATTERNS).reverse();
      evaluate(last);
      return (row) => last[this.#patternOf(row)];
    }
    // The first row has keys to leave out, and the last lies in another tile. Attention and states need the rows between.
    const all = this.#rowsOf(group.nodes[0]);
    const needsAll = this.#state.expected.size > 0 || (this.#has("kv_write") && this.#has("paged_attention"));
    const rows = needsAll ? all : [...new Set([all[0], all[all.length - 1]])];
    evaluate(rows);
    return (row) => (rows.includes(row) ? row : undefined);
  }

  #compare(
    node: PlannedNode,
    expected: (row: BoundedRow) => BoundedRow | undefined,
    actual: (row: number) => ArrayLike<number>,
  ): (string | undefined)[] {
    return this.#rowsOf(node).map((row, index) => {
      const bound = expected(row)?.values.get(node.name);
      return bound && mismatch(node.name, bound, actual(index));
    });
  }

  #compareCache(
    writer: Cache,
    cache: StoredCache,
    data: ArrayBuffer,
    rows: readonly BoundedRow[],
  ): (string | undefined)[] {
    const entries = this.#caches.get(writer.name) as BoundedEntry[];
    cache.decode(data);
    return rows.flatMap(({ span, position }) => {
      const index = cacheIndex(span, position);
      return PARTS.map((part) => mismatch(writer.name, entries[index][part], cache.get(part, index)));
    });
  }
}
