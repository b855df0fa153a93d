// A trial's inputs and the reference's results. They are plain data, so a worker can make them.
import { hasTrait, isOp, type NodeOf, opsWith } from "@plumbline/ir";
import type { Work } from "@plumbline/vocab/internal";
import { PAGE_TOKENS } from "../../backend/backend.js";
import { isScaled, readsCache } from "../../backend/cache-format.js";
import { type State, stateFormatOf, stateWords } from "../../backend/recurrence.js";
import { times } from "../../base/counting.js";
import { mix } from "../../base/gumbel.js";
import type { PlannedNode } from "../../plan/plan.js";
import { type Bounded, type BoundedEntry, type BoundedRow, evaluateNodes, rowsOf } from "../../reference/bounds.js";
import { rowsFor } from "../../reference/op.js";
import type { Capabilities } from "../device.js";
import { CACHE_PARTS, CacheLayout } from "../layouts/kv-cache.js";
import { StateLayout } from "../layouts/state.js";
import { BLOCK } from "../packing.js";
import type { GroupRun, Piece } from "../runner.js";
import { RowCodec, storedAs } from "./codec.js";
import {
  CODE_SCALE,
  coarseRow,
  coarseScale,
  denseRow,
  logitsRow,
  PATTERNS,
  routerRow,
  routesRow,
  selectionRow,
  sparseRow,
} from "./inputs.js";
import { chosenRows, dependsOnPlace, pageCount, stateOf, type Trial } from "./trials.js";
import { rowsIn, type WeightSample } from "./weights.js";

type Cache = NodeOf<"kv_write"> & PlannedNode;
type Write = GroupRun["writes"][number];

/** A plan's trials, and all that their data follows from. */
export interface Exam {
  readonly trials: readonly Trial[];
  /** By name. */
  readonly nodes: ReadonlyMap<string, PlannedNode>;
  readonly capabilities: Capabilities;
  readonly weights: WeightSample;
}

export interface TrialData {
  readonly writes: readonly Write[];
  readonly rows: readonly BoundedRow[];
  /** For a row, the evaluated row that it must agree with, if there is one. */
  readonly expected: ReadonlyMap<BoundedRow, BoundedRow>;
  /** These are as the trial should leave them. */
  readonly caches: ReadonlyMap<string, readonly BoundedEntry[]>;
  readonly states: ReadonlyMap<string, readonly Bounded[]>;
}

function written(piece: Piece, fill: (data: ArrayBuffer) => void): Write {
  const data = new Uint8Array(piece.bytes);
  fill(data.buffer);
  return { ...piece, data };
}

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

class TrialMaker {
  readonly #rows: BoundedRow[];
  readonly #caches = new Map<string, BoundedEntry[]>();
  readonly #states = new Map<string, Bounded[]>();

  constructor(
    private readonly trial: Trial,
    private readonly exam: Exam,
  ) {
    this.#rows = rowsOf(trial.spans);
  }

  *make(): Work<TrialData> {
    const { group } = this.trial;
    const state = stateOf(group, this.exam.nodes);
    const writes = [
      ...group.inputs.map((name, index) => this.#fillInput(name, index)),
      ...this.#fillCache(),
      ...(state ? [this.#fillState(state)] : []),
    ];
    yield;
    return { writes, rows: this.#rows, expected: this.#evaluate(), caches: this.#caches, states: this.#states };
  }

  #has(...ops: string[]): boolean {
    return this.trial.group.nodes.some((node) => isOp(node, ...ops));
  }

  /** Counted from the last row, since the last rows are the output rows. */
  #patternOf({ position }: BoundedRow): number {
    const { span } = this.trial;
    return (span.position + span.tokens.length - 1 - position) % PATTERNS;
  }

  #fillInput(name: string, index: number): Write {
    const { group, span, seed } = this.trial;
    const node = this.exam.nodes.get(name) as PlannedNode;
    const fillOf = (pattern: number): typeof denseRow => {
      if (this.#has("sample", "argmax")) {
        const position = span.position + span.tokens.length - 1 - pattern;
        return (width, rowSeed) => logitsRow(width, rowSeed, span.sampling, position);
      }
      if (this.#has(...opsWith("matmul"))) {
        const [first, second] = group.nodes;
        if (first.op === "top_k" && name === first.inputs[0]) return (width) => routerRow(width, first.used, pattern);
        if (name === (first.op === "top_k" ? second : first).inputs[0]) return sparseRow;
        // A residual that is added before the matmul has its values in the same places, so that the sum is sparse too.
        const isAddedFirst =
          this.#has("rms_norm") && group.nodes[1].op === "residual_add" && group.nodes[1].inputs.includes(name);
        return isAddedFirst ? (width) => sparseRow(width, mix(mix(seed) + pattern) + BLOCK) : denseRow;
      }
      // A sparse row shows a norm's dropped term; a dense one tries the rounding after it.
      return this.#has("rms_norm", "final_norm", "layer_norm") && pattern === 1 ? sparseRow : denseRow;
    };
    const routing = group.nodes.map((reader) => routingOf(reader, name)).find(Boolean);
    const rows = rowsFor(node, this.#rows);
    const patterns = times(Math.min(PATTERNS, rows.length), (pattern) =>
      given(
        routing
          ? routesRow(routing.experts, routing.used, pattern)
          : fillOf(pattern)(node.width, mix(mix(seed + index) + pattern)),
      ),
    );
    // Which blocks there are to choose depends on the position.
    const attention = group.nodes.find((each) => isOp(each, "paged_attention"));
    const selection = attention?.inputs[2] === name && attention.selection;
    for (const row of rows) {
      row.values.set(name, selection ? given(selectionRow(selection, row.position)) : patterns[this.#patternOf(row)]);
    }
    const { piece, codec } = storedAs(node, this.trial.stage, rows.length);
    const values = rows.map((row) => (row.values.get(name) as Bounded).values);
    // With the finer scale, both bytes of a 15-bit code count.
    const scale = node.op === "act_quant:f16" ? 2 : CODE_SCALE / (node.op === "act_quant:int15/g32" ? 16 : 1);
    return written(piece, (data) => codec.encode(data, values, scale));
  }

  /** Gives attention a key and a value at every position: windows on one long row, which is quick to make. */
  #fillCache(): Write[] {
    const { group, span, seed } = this.trial;
    const attention = group.nodes.find(readsCache);
    if (!attention) return [];
    const writer = this.exam.nodes.get(attention.inputs[1]) as Cache;
    const layout = new CacheLayout(writer);
    const length = pageCount(span) * PAGE_TOKENS;
    const fill = isScaled(layout.format) ? coarseRow : denseRow;
    const [keys, values] = CACHE_PARTS.map((part, index) => {
      const width = writer.heads * layout.sizes[part];
      const { values, errors } = given(fill(width + length, mix(seed + index)));
      return times(length, (start): Bounded => ({ values: values.subarray(start, start + width), errors }));
    });
    this.#caches.set(
      writer.name,
      times(length, (index) => ({ key: keys[index], value: values[index] })),
    );
    const encode = (data: ArrayBuffer): void => {
      for (const [index, rows] of [keys, values].entries()) {
        new RowCodec(layout.rowsOf(CACHE_PARTS[index])).encode(
          data,
          rows.map((row) => row.values),
          coarseScale,
        );
      }
    };
    return [written({ offset: 0, bytes: pageCount(span) * layout.pageBytes }, encode)];
  }

  /** Gives the trial's sequence a seeded recurrent state. */
  #fillState(node: State & PlannedNode): Write {
    const format = stateFormatOf(node);
    const { rows } = new StateLayout(node, format);
    const values = (format === "fp8" ? coarseRow : denseRow)(node.matrices * rows.width, this.trial.seed);
    const matrices = times(node.matrices, (index) => values.subarray(index * rows.width, (index + 1) * rows.width));
    this.#states.set(node.name, [given(values)]);
    const piece = { offset: 0, bytes: 4 * stateWords(node, format) };
    return written(piece, (data) => new RowCodec(rows).encode(data, matrices, coarseScale));
  }

  #evaluate(): TrialData["expected"] {
    const { group } = this.trial;
    const evaluate = (rows: readonly BoundedRow[]): void =>
      evaluateNodes(group.nodes, rows, {
        weights: rowsIn(this.exam.weights),
        caches: this.#caches,
        states: this.#states,
        chosen: ({ weight }) => chosenRows(this.trial.group, weight, this.exam.capabilities),
        chosenHeads: ({ heads }) => [...new Set([this.trial.seed % heads, heads - 1])],
      });
    if (!dependsOnPlace(group)) {
      const last = this.#rows.slice(-PATTERNS).reverse();
      evaluate(last);
      return new Map(this.#rows.map((row) => [row, last[this.#patternOf(row)]]));
    }
    // The first row has keys to leave out, and the last lies in another tile. Attention and states need the rows between.
    const all = rowsFor(group.nodes[0], this.#rows);
    const needsAll = this.#states.size > 0 || (this.#has("kv_write") && this.#has("paged_attention"));
    const rows = needsAll ? all : [...new Set([all[0], all[all.length - 1]])];
    evaluate(rows);
    return new Map(rows.map((row) => [row, row]));
  }
}

export function* dataOf(exam: Exam): Work<TrialData[]> {
  const data: TrialData[] = [];
  for (const trial of exam.trials) {
    data.push(yield* new TrialMaker(trial, exam).make());
    yield;
  }
  return data;
}
