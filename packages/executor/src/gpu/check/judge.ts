// What to read back after a trial, and whether that keeps within the reference's bounds.
import type { NodeOf } from "@plumbline/ir";
import { yieldsTokens } from "@plumbline/ir/internal";
import { type State, stateFormatOf, stateWords } from "../../backend/recurrence.js";
import { type BriefSurvey, surveyRow } from "../../backend/survey.js";
import { times } from "../../base/counting.js";
import type { PlannedNode } from "../../plan/plan.js";
import { slice } from "../../reference/bounded.js";
import type { Bounded, BoundedEntry, BoundedRow } from "../../reference/bounds.js";
import { rowsFor } from "../../reference/op.js";
import { cacheIndex } from "../../reference/ops/kv-write.js";
import { surveyBound } from "../../reference/ops/sample.js";
import { CACHE_PARTS, CacheLayout } from "../layouts/kv-cache.js";
import { StateLayout } from "../layouts/state.js";
import type { GpuRunner, Piece } from "../runner.js";
import { RowCodec, storedAs } from "./codec.js";
import { type Actual, among, mismatch } from "./mismatch.js";
import type { Exam, TrialData } from "./trial-data.js";
import { pageCount, stateOf, type Trial } from "./trials.js";

type Problem = string | undefined;
type Result = Awaited<ReturnType<GpuRunner["runGroup"]>>;

/** Something that the group stores, and how to judge what is read back of it. */
interface Probe {
  readonly piece: Piece;
  judge(read: ArrayBuffer): Problem[];
}

export class Judge {
  readonly #probes: Probe[];

  constructor(
    private readonly trial: Trial,
    private readonly data: TrialData,
    nodes: Exam["nodes"],
  ) {
    const { group } = trial;
    this.#probes = group.nodes.flatMap((node) => {
      if (node.op === "kv_write") return this.#cacheProbe(node);
      return group.outputs.includes(node.name) && !yieldsTokens(node) ? this.#outputProbe(node) : [];
    });
    const state = stateOf(group, nodes);
    if (state) this.#probes.push(this.#stateProbe(state));
  }

  get reads(): Piece[] {
    return this.#probes.map(({ piece }) => piece);
  }

  /** Describes the first value that leaves its bound, if any does. */
  problemIn({ tokens, surveys, data }: Result): Problem {
    const problems = this.#probes.flatMap(({ judge }, index) => judge(data[index]));
    const sampler = this.trial.group.nodes.find(yieldsTokens);
    if (sampler) problems.push(...this.#compare(sampler, (row) => among([tokens[row]])));
    if (sampler && surveys) problems.push(this.#compareSurveys(sampler, tokens, surveys));
    return problems.find((problem) => problem !== undefined);
  }

  #compare(node: PlannedNode, actual: (row: number) => Actual): Problem[] {
    const { rows, expected } = this.data;
    return rowsFor(node, rows).map((row, index) => {
      const bound = expected.get(row)?.values.get(node.name);
      return bound && mismatch(node.name, bound, actual(index));
    });
  }

  /** The reference makes several passes over the vocabulary for each, so only the last row's is compared. */
  #compareSurveys(node: PlannedNode, tokens: Int32Array, surveys: readonly (BriefSurvey | undefined)[]): Problem {
    const { rows, expected } = this.data;
    const row = expected.get(rows[rows.length - 1]) as BoundedRow;
    const bound = surveyBound(row.values.get(node.inputs[0]) as Bounded, row, tokens[tokens.length - 1]);
    return mismatch(`the survey of ${node.name}`, bound, among(surveyRow(surveys[surveys.length - 1] as BriefSurvey)));
  }

  #outputProbe(node: PlannedNode): Probe {
    const { piece, codec } = storedAs(node, this.trial.stage, rowsFor(node, this.data.rows).length);
    return { piece, judge: (read) => this.#compare(node, (row) => codec.reader(read, row)) };
  }

  #cacheProbe(writer: NodeOf<"kv_write"> & PlannedNode): Probe {
    const { span } = this.trial;
    const { rows, expected, caches } = this.data;
    const layout = new CacheLayout(writer);
    const judge: Probe["judge"] = (read) => {
      const entries = caches.get(writer.name) as BoundedEntry[];
      const indices = rows.filter((row) => expected.has(row)).map(({ position }) => cacheIndex(writer, span, position));
      return CACHE_PARTS.flatMap((part) => {
        const codec = new RowCodec(layout.rowsOf(part));
        return indices.map((index) => mismatch(writer.name, entries[index][part], codec.reader(read, index)));
      });
    };
    return { piece: { offset: 0, bytes: pageCount(span) * layout.pageBytes }, judge };
  }

  /** Reads the state of each sequence that the trial leaves one in. */
  #stateProbe(node: State & PlannedNode): Probe {
    const format = stateFormatOf(node);
    const { rows } = new StateLayout(node, format);
    const codec = new RowCodec(rows);
    const judge: Probe["judge"] = (read) =>
      (this.data.states.get(node.name) as Bounded[]).flatMap((state, sequence) =>
        times(node.matrices, (matrix) => {
          const own = slice(state, matrix * rows.width, rows.width);
          return mismatch(node.name, own, codec.reader(read, sequence * node.matrices + matrix));
        }),
      );
    return { piece: { offset: 0, bytes: 4 * stateWords(node, format) * (1 + (this.trial.span.snapshot ?? 0)) }, judge };
  }
}
