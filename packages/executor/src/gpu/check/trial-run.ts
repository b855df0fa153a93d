import { hasTrait, isOp, type NodeOf, opsWith, weightsOf } from "@plumbline/ir";
import { type OpWith, yieldsTokens } from "@plumbline/ir/internal";
import { nextTask } from "@plumbline/vocab/internal";
import { PAGE_TOKENS, type Span } from "../../backend/backend.js";
import { isScaled, readsCache } from "../../backend/cache-format.js";
import { type State, stateFormatOf, stateName, stateWords } from "../../backend/recurrence.js";
import { type BriefSurvey, surveyRow } from "../../backend/survey.js";
import { times } from "../../base/counting.js";
import { mix } from "../../base/gumbel.js";
import type { PlannedNode } from "../../plan/plan.js";
import { slice } from "../../reference/bounded.js";
import { type Bounded, type BoundedEntry, type BoundedRow, evaluateNodes, rowsOf } from "../../reference/bounds.js";
import { tableRow } from "../../reference/ops/embed.js";
import { cacheIndex } from "../../reference/ops/kv-write.js";
import { surveyBound } from "../../reference/ops/sample.js";
import { ActivationLayout } from "../layouts/activations.js";
import { CACHE_PARTS, CacheLayout } from "../layouts/kv-cache.js";
import { StateLayout } from "../layouts/state.js";
import { BLOCK } from "../packing.js";
import type { GpuRunner, GroupRun, Piece } from "../runner.js";
import { RowCodec } from "./codec.js";
import {
  CODE_SCALE,
  coarseRow,
  coarseScale,
  denseRow,
  logitsRow,
  routerRow,
  routesRow,
  selectionRow,
  sparseRow,
} from "./inputs.js";
import { type Actual, among, mismatch } from "./mismatch.js";
import { chosenRows, dependsOnPlace, type Trial } from "./trials.js";
import type { WeightSample } from "./weights.js";

/** An input's rows repeat after this many, so that the reference computes a few and every row can be compared. */
const PATTERNS = 3;

type Cache = NodeOf<"kv_write"> & PlannedNode;
type Write = GroupRun["writes"][number];
type Problem = string | undefined;
/** For a row, the evaluated row that it must agree with, if there is one. */
type Expected = (row: BoundedRow) => BoundedRow | undefined;

/** Something that the group stores, and how to judge what is read back of it. */
interface Probe {
  readonly piece: Piece;
  judge(data: ArrayBuffer, expected: Expected): Problem[];
}

/** A codec lists the place of every column, which is slow for rows as wide as a vocabulary. */
const codecs = new WeakMap<Trial["stage"], Map<string, RowCodec>>();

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

function pageCount({ pages }: Span): number {
  return Math.max(...pages) + 1;
}

/** Runs a trial on the device. The function that it gives describes the first value that leaves its bound, if any does. */
export type Start = () => Promise<() => Problem>;

/** One trial's inputs, for the device and for the reference, and the comparison of what each makes of them. */
export class TrialRun {
  readonly #rows: BoundedRow[];
  readonly #caches = new Map<string, BoundedEntry[]>();
  readonly #states = new Map<string, Bounded[]>();

  constructor(
    private readonly trial: Trial,
    private readonly runner: GpuRunner,
    /** Every node that the group can read, by name. */
    private readonly nodes: ReadonlyMap<string, PlannedNode>,
  ) {
    this.#rows = rowsOf(trial.spans);
  }

  async prepare(weights: WeightSample): Promise<Start> {
    const { stage, group, spans } = this.trial;
    await this.#fetch(weights);
    await nextTask();
    const state = this.nodes.get(stateName(group.nodes[group.nodes.length - 1]) ?? "") as
      | (State & PlannedNode)
      | undefined;
    const writes = [
      ...group.inputs.map((name, index) => this.#fillInput(name, index)),
      ...this.#fillCache(),
      ...(state ? [this.#fillState(state)] : []),
    ];
    const probes = group.nodes.flatMap((node) => {
      if (node.op === "kv_write") return this.#cacheProbe(node);
      return group.outputs.includes(node.name) && !yieldsTokens(node) ? this.#outputProbe(node) : [];
    });
    if (state) probes.push(this.#stateProbe(state));
    const reads = probes.map(({ piece }) => piece);
    await nextTask();
    const expected = this.#evaluate(weights);

    const judged = ({ tokens, surveys, data }: Awaited<ReturnType<GpuRunner["runGroup"]>>): Problem => {
      const problems = probes.flatMap(({ judge }, index) => judge(data[index], expected));
      const sampler = group.nodes.find(yieldsTokens);
      if (sampler) problems.push(...this.#compare(sampler, expected, (row) => among([tokens[row]])));
      if (sampler && surveys) problems.push(...this.#compareSurveys(sampler, expected, tokens, surveys));
      return problems.find((problem) => problem !== undefined);
    };
    return async () => {
      const result = await this.runner.runGroup({ stage, group, spans, writes, reads });
      return () => judged(result);
    };
  }

  #has(...ops: string[]): boolean {
    return this.trial.group.nodes.some((node) => isOp(node, ...ops));
  }

  #rowsOf({ rows }: PlannedNode): BoundedRow[] {
    return this.#rows.filter((row) => rows === "tokens" || row.isOutput);
  }

  #stored(node: PlannedNode): { piece: Piece; codec: RowCodec } {
    const format = isOp(node, "act_quant") ? node.pipeline.output : "f32";
    const layout = new ActivationLayout(format, this.trial.stage.maxRows, node.width);
    const piece = { value: node.name, offset: 0, bytes: layout.bytesOf(this.#rowsOf(node).length) };
    const known = codecs.get(this.trial.stage) ?? new Map<string, RowCodec>();
    const key = `${format} ${node.width}`;
    codecs.set(this.trial.stage, known.set(key, known.get(key) ?? new RowCodec(layout.rows)));
    return { piece, codec: known.get(key) as RowCodec };
  }

  /** Counted from the last row, since the last rows are the output rows. */
  #patternOf({ position }: BoundedRow): number {
    const { span } = this.trial;
    return (span.position + span.tokens.length - 1 - position) % PATTERNS;
  }

  #expertRows({ weight, experts, used }: NodeOf<OpWith<"routed">>): number[] {
    const rows = weight.rows / experts;
    const chosen = chosenRows(this.trial.group, { ...weight, rows }, this.runner.capabilities);
    const routed = times(PATTERNS, (pattern) => [...routesRow(experts, used, pattern).subarray(0, used)]).flat();
    return [...new Set(routed)].flatMap((expert) => chosen.map((row) => expert * rows + row));
  }

  /** Reads the weight rows that the comparison needs. */
  async #fetch(weights: WeightSample): Promise<void> {
    const { group } = this.trial;
    for (const node of group.nodes) {
      const lookedUp = isOp(node, "embed") ? this.#rows.map((row) => tableRow(node, row)) : undefined;
      const routed = hasTrait(node, "routed") ? this.#expertRows(node) : undefined;
      for (const weight of weightsOf([node], "vector")) await weights.fetch(weight, [0]);
      for (const weight of weightsOf([node], "matrix")) {
        await weights.fetch(weight, lookedUp ?? routed ?? chosenRows(group, weight, this.runner.capabilities));
      }
    }
  }

  #fillInput(name: string, index: number): Write {
    const { group, span, seed } = this.trial;
    const node = this.nodes.get(name) as PlannedNode;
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
    const rows = this.#rowsOf(node);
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
    const { piece, codec } = this.#stored(node);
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
    const writer = this.nodes.get(attention.inputs[1]) as Cache;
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

  #evaluate(weights: WeightSample): Expected {
    const { group } = this.trial;
    const evaluate = (rows: readonly BoundedRow[]): void =>
      evaluateNodes(group.nodes, rows, {
        weights: weights.row,
        caches: this.#caches,
        states: this.#states,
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
    const needsAll = this.#states.size > 0 || (this.#has("kv_write") && this.#has("paged_attention"));
    const rows = needsAll ? all : [...new Set([all[0], all[all.length - 1]])];
    evaluate(rows);
    return (row) => (rows.includes(row) ? row : undefined);
  }

  #compare(node: PlannedNode, expected: Expected, actual: (row: number) => Actual): Problem[] {
    return this.#rowsOf(node).map((row, index) => {
      const bound = expected(row)?.values.get(node.name);
      return bound && mismatch(node.name, bound, actual(index));
    });
  }

  /** The reference makes several passes over the vocabulary for each, so only the last row's is compared. */
  #compareSurveys(
    node: PlannedNode,
    expected: Expected,
    tokens: Int32Array,
    surveys: readonly (BriefSurvey | undefined)[],
  ): Problem[] {
    const row = expected(this.#rows[this.#rows.length - 1]) as BoundedRow;
    const bound = surveyBound(row.values.get(node.inputs[0]) as Bounded, row, tokens[tokens.length - 1]);
    return [
      mismatch(`the survey of ${node.name}`, bound, among(surveyRow(surveys[surveys.length - 1] as BriefSurvey))),
    ];
  }

  #outputProbe(node: PlannedNode): Probe {
    const { piece, codec } = this.#stored(node);
    return { piece, judge: (data, expected) => this.#compare(node, expected, (row) => codec.reader(data, row)) };
  }

  #cacheProbe(writer: Cache): Probe {
    const { span } = this.trial;
    const layout = new CacheLayout(writer);
    const judge: Probe["judge"] = (data, expected) => {
      const entries = this.#caches.get(writer.name) as BoundedEntry[];
      const indices = this.#rows.filter(expected).map(({ position }) => cacheIndex(writer, span, position));
      return CACHE_PARTS.flatMap((part) => {
        const codec = new RowCodec(layout.rowsOf(part));
        return indices.map((index) => mismatch(writer.name, entries[index][part], codec.reader(data, index)));
      });
    };
    return { piece: { offset: 0, bytes: pageCount(span) * layout.pageBytes }, judge };
  }

  /** Reads the state of each sequence that the trial leaves one in. */
  #stateProbe(node: State & PlannedNode): Probe {
    const format = stateFormatOf(node);
    const { rows } = new StateLayout(node, format);
    const codec = new RowCodec(rows);
    const judge: Probe["judge"] = (data) =>
      (this.#states.get(node.name) as Bounded[]).flatMap((state, sequence) =>
        times(node.matrices, (matrix) => {
          const own = slice(state, matrix * rows.width, rows.width);
          return mismatch(node.name, own, codec.reader(data, sequence * node.matrices + matrix));
        }),
      );
    return { piece: { offset: 0, bytes: 4 * stateWords(node, format) * (1 + (this.trial.span.snapshot ?? 0)) }, judge };
  }
}
