import { hasTrait, isOp, opsWith, type Weight } from "@plumbline/ir";
import { reachOf } from "@plumbline/ir/internal";
import { GREEDY, PAGE_TOKENS, type Sampling, type Span } from "../../backend/backend.js";
import { type State, stateName } from "../../backend/recurrence.js";
import { ceilDiv, times } from "../../base/counting.js";
import { mix } from "../../base/gumbel.js";
import type { Group, Limits, PlannedNode, Stage } from "../../plan/plan.js";
import type { Capabilities } from "../device.js";
import type { StageLaunch } from "../launches.js";
import { BLOCK, type Part, partsOf } from "../packing.js";
import type { Launch } from "../site.js";
import { QUERY_TILE, stepShape } from "../step-data.js";

/** One run of one group. */
export interface Trial {
  readonly stage: Stage;
  readonly group: Group;
  readonly span: Span;
  /** The step: the span, or several of it, which compute and store the same. */
  readonly spans: readonly Span[];
  readonly seed: number;
}

/** What decides a stage's trials. */
export interface Setting {
  readonly stage: Stage;
  readonly limits: Limits;
  readonly capabilities: Capabilities;
}

const SAMPLINGS: readonly Sampling[] = [
  GREEDY,
  { ...GREEDY, temperature: 1.3, seed: 1 },
  { temperature: 0.8, topK: 12, topP: 0.7, minP: 0, seed: 2 },
  { temperature: 1.1, topK: 0, topP: 0.4, minP: 0.3, seed: 3 },
];
/** Rows of a prompt's matmul: past the tallest tile, and ending inside the next. */
const TILED_ROWS = 131;
/** For each launch of a matmul of a few rows. Each row of a tile has code of its own, so a tile is filled. */
const FEW_ROW_COUNTS = [19, 8, 4];
/** The shortest context that is tried: past attention's longest chunk of keys, and ending inside a page. */
const SHORT_CONTEXT = 139;
/** Odd, so that no two neighbouring chunks of keys are alike. */
const SHARED_PAGES = 3;
const SCATTERED_ROWS = 12;
const POOLED_ROWS = 38;

/** Whether a row's result depends on more than that row's inputs. */
export function dependsOnPlace({ nodes }: Group): boolean {
  return nodes.some((node) => hasTrait(node, "positional"));
}

/** The recurrent state that a group keeps, if any. */
export function stateOf(group: Group, nodes: ReadonlyMap<string, PlannedNode>): (State & PlannedNode) | undefined {
  return nodes.get(stateName(group.nodes[group.nodes.length - 1]) ?? "") as (State & PlannedNode) | undefined;
}

export function pageCount({ pages }: Span): number {
  return Math.max(...pages) + 1;
}

/** Rows from all over a part of a matrix, at different places in their tiles, and its last. */
function scatteredRows({ firstRow, rows }: Part): number[] {
  return times(SCATTERED_ROWS, (i) => firstRow + rows - 1 - (mix(i) % rows));
}

function lastBlock({ firstRow, rows }: Part): number[] {
  const count = Math.min(rows, BLOCK);
  return times(count, (i) => firstRow + rows - count + i);
}

/** The rows of a matrix whose matmuls are compared. Results that the group quantizes are known only by the block. */
export function chosenRows({ nodes }: Group, weight: Weight, capabilities: Capabilities): number[] {
  const quantizes = isOp(nodes[nodes.length - 1], "act_quant");
  return [...new Set(partsOf(weight, capabilities).flatMap(quantizes ? lastBlock : scatteredRows))];
}

/** The last two pages, which the step writes, are its own. The rest take turns, so a long context needs few. */
function blockTable(length: number): number[] {
  const count = ceilDiv(length, PAGE_TOKENS);
  return times(count, (back) => (back < 2 ? back : 2 + ((back - 2) % SHARED_PAGES))).reverse();
}

function longestContext({ context, pages }: Limits): number {
  return Math.min(context, pages * PAGE_TOKENS);
}

/** The rows that a group's first trial should have, if its stage has room for them. */
function usualRows(group: Group, { compact }: Capabilities): number {
  const matmuls = group.nodes.filter((node) => hasTrait(node, "matmul"));
  if (matmuls.length === 0 || dependsOnPlace(group) || compact) return 0;
  return matmuls.some((node) => isOp(node, "linear", ...opsWith("routed"))) ? TILED_ROWS : Math.min(...FEW_ROW_COUNTS);
}

/** A span whose last row is at position `end − 1`, or as near as the limits allow. */
function spanOf(group: Group, { stage, limits, capabilities }: Setting, end: number, wanted?: number): Span {
  const rows = Math.min(
    stage.maxRows,
    limits.context,
    Math.max(stage.minRows + 1, wanted ?? usualRows(group, capabilities)),
  );
  // With a token row to spare, gathering the output rows is no plain copy.
  const tokens = stage.rows === "tokens" ? rows : Math.max(rows, Math.min(limits.tokens, rows + 1));
  const length = Math.max(tokens, Math.min(end, longestContext(limits)));
  return {
    sequence: 0,
    tokens: times(tokens, () => 0),
    position: length - tokens,
    pages: blockTable(length),
    outputs: stage.rows === "outputs" ? rows : 0,
    sampling: GREEDY,
  };
}

/** The reference takes long over a recurrence's row, and its kernel treats all alike. A convolution has tiles. */
function statefulSpans({ op }: PlannedNode, span: Span, { stage, limits }: Setting): Span[] {
  if (op === "state_snapshot") {
    const copying = limits.sequences > 1 ? [{ ...span, position: 1, tokens: [0], snapshot: 1 }] : [];
    return [{ ...span, position: 0 }, ...copying];
  }
  const rows = Math.min(stage.maxRows, op === "conv1d_update" ? QUERY_TILE + 2 : 3);
  return [{ ...span, position: 1, tokens: times(rows, () => 0) }];
}

/** Several rows for each of the kernel's slices, after one that is left out. */
function pooledSpan(span: Span, limits: Limits): Span {
  const rows = Math.max(span.tokens.length, Math.min(limits.tokens, longestContext(limits), POOLED_ROWS));
  return { ...span, tokens: times(rows, () => 0), position: 0, pages: blockTable(rows), secondPart: 1 };
}

function keysInReach(node: PlannedNode): number {
  if (node.op === "index_select") return node.width * node.block;
  if (node.op !== "paged_attention") return 0;
  return node.selection ? node.selection.count * node.selection.block : reachOf(node.mask).before + 1;
}

/** The keys in a group's sliding window or its selection, if a context can outgrow it: only a longer one tries its edge. */
function slidingKeys({ nodes }: Group, limits: Limits): number {
  const window = Math.max(...nodes.map(keysInReach));
  return window < longestContext(limits) ? window : 0;
}

/** Spans that between them reach every launch of a group that a step within the limits can reach. */
function spansFor(group: Group, launches: readonly Launch[], setting: Setting): Span[] {
  const short = spanOf(group, setting, SHORT_CONTEXT + slidingKeys(group, setting.limits));
  const [first] = group.nodes;
  if (first.op === "sample") {
    const samplings = short.outputs === 1 ? SAMPLINGS : SAMPLINGS.slice(1, 3);
    // The last token ties for the lead, and loses the tie unless these raise it.
    const { width } = setting.stage.slots[first.inputs[0]];
    const earlier = times(2, () => width - 1);
    const penalties = { repetition: 2, presence: -0.5, frequency: -0.375, earlier, answered: 3 };
    const penalized = setting.limits.context > earlier.length ? [{ ...short, penalties }] : [];
    // The mask bans the token that the bias favours, which is then the free draw.
    const allowed = new Uint32Array(ceilDiv(width, 32)).fill(~0).with((width - 1) >> 5, ~(1 << (width - 1)));
    const steering = {
      biases: [[width - 1, 8]],
      allowed,
      survey: { count: 5, of: "adjusted", among: allowed },
    } as const;
    const steered = width > 1 ? [{ ...short, sampling: SAMPLINGS[2], ...steering }] : [];
    const brief = steered.map((span) => ({ ...span, sampling: SAMPLINGS[1], survey: {} }));
    return [...samplings.map((sampling) => ({ ...short, sampling })), ...penalized, ...steered, ...brief];
  }
  if (first.op === "embed" && first.by === "token") {
    return partsOf(first.weight, setting.capabilities).map(({ firstRow, rows }) => ({
      ...short,
      tokens: short.tokens.map((_, i) => firstRow + rows - 1 - ((i * mix(rows)) % rows)),
    }));
  }
  if (first.op === "embed" && first.by === "adapter") return [{ ...short, adapter: first.weight.rows - 1 }];
  if (first.op === "embed" && first.by === "part") return [{ ...short, secondPart: short.position + 1 }];
  if (first.op === "pool") return [pooledSpan(short, setting.limits)];
  if (first.op === "merge") {
    const rows = Math.min(short.outputs * first.count, setting.limits.tokens, longestContext(setting.limits));
    return [{ ...short, tokens: times(rows, () => 0), position: 0, pages: blockTable(rows) }];
  }
  const last = group.nodes[group.nodes.length - 1];
  if (stateName(last)) return statefulSpans(last, short, setting);
  const isIdle = (span: Span, launch: Launch): boolean => !launch.workgroups(stepShape([span]));
  const takesImages = short.tokens.length > 1 && group.nodes.some((node) => "imageRows" in node);
  const spans = takesImages ? [short, { ...short, bidirectional: true }] : [short];
  const untried = (): Launch[] => launches.filter((launch) => spans.every((span) => isIdle(span, launch)));
  const addIfNew = (span: Span): void => {
    if (untried().some((launch) => !isIdle(span, launch))) spans.push(span);
  };
  for (const rows of FEW_ROW_COUNTS) addIfNew(spanOf(group, setting, SHORT_CONTEXT, rows));
  for (let end = SHORT_CONTEXT; end < longestContext(setting.limits) && untried().length > 0; end += SHORT_CONTEXT) {
    addIfNew(spanOf(group, setting, end + SHORT_CONTEXT));
  }
  return spans;
}

/** Attention makes a short span's keys itself, so a launch for many rows must also be tried on several short spans. */
function streamsOf({ nodes }: Group, launches: readonly Launch[], span: Span, { stage, limits }: Setting): Span[][] {
  const most = nodes.some(({ op }) => op === "kv_write")
    ? Math.min(limits.sequences, Math.floor(stage.maxRows / span.tokens.length))
    : 0;
  const idle = launches.filter((launch) => !launch.workgroups(stepShape([span])));
  const steps = times(most, (index) => times(index + 1, () => span));
  return steps.filter((spans) => idle.some((launch) => launch.workgroups(stepShape(spans)))).slice(0, 1);
}

/** Like groups of different layers share their launches, so only the first of each kind is tried. */
export function trialsOf(launches: readonly StageLaunch[], setting: Setting, seen = new Set<Launch>()): Trial[] {
  const kinds = new Map<Group, Launch[]>();
  for (const { group, launch } of launches) {
    if (!seen.has(launch)) kinds.set(group, [...(kinds.get(group) ?? []), launch]);
    seen.add(launch);
  }
  const { stage } = setting;
  return [...kinds]
    .flatMap(([group, own]) => {
      const alone = spansFor(group, own, setting);
      const steps = [...alone.map((span) => [span]), ...streamsOf(group, own, alone[0], setting)];
      return steps.map((spans) => ({ stage, group, span: spans[0], spans }));
    })
    .map((trial, index) => ({ ...trial, seed: mix(mix(stage.minRows) + index) }));
}
