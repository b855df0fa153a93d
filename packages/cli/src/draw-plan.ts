import type { Plan } from "@plumbline/executor";
import { MTP_SEGMENT } from "@plumbline/executor/internal";
import { formatPipeline } from "@plumbline/vocab";
import { formatBytes, formatCount, table } from "./terminal.js";

type Stage = Plan["stages"][number];
type Group = Stage["groups"][number];

/** Groups that belong to one layer, or to none, drawn. Alike layers share one. */
interface Section {
  readonly layers: number[];
  readonly rows: string[][];
}

const LAYER = /^blk\.(\d+)\./;

/** A fused group is framed, and its kernel is named once. */
function rowsOf({ nodes, kernel, rule, class: kind }: Group): string[][] {
  const label = kind === "differs" ? `${rule} (differs)` : (rule ?? kernel);
  return nodes.map(({ name, pipeline }, index) => {
    const frame = nodes.length === 1 ? "─" : index === 0 ? "┌" : index === nodes.length - 1 ? "└" : "│";
    return [`${frame} ${name.replace(LAYER, "")}`, index === 0 ? label : "", formatPipeline(pipeline)];
  });
}

function sectionsOf({ groups }: Stage): Section[] {
  const runs: Section[] = [];
  for (const group of groups) {
    const layer = group.nodes[group.nodes.length - 1].name.match(LAYER)?.[1];
    const layers = layer === undefined ? [] : [Number(layer)];
    if (runs.at(-1)?.layers.join() !== layers.join()) runs.push({ layers, rows: [] });
    runs[runs.length - 1].rows.push(...rowsOf(group));
  }
  const folded = new Map<string, Section>();
  for (const [index, run] of runs.entries()) {
    const key = run.layers.length > 0 ? JSON.stringify(run.rows) : String(index);
    folded.set(key, { layers: [...(folded.get(key)?.layers ?? []), ...run.layers], rows: run.rows });
  }
  return [...folded.values()];
}

/** `0–2, 5`. */
function spans(numbers: readonly number[]): string {
  const firsts = numbers.filter((number) => !numbers.includes(number - 1));
  const lasts = numbers.filter((number) => !numbers.includes(number + 1));
  return firsts.map((first, index) => (first === lasts[index] ? first : `${first}–${lasts[index]}`)).join(", ");
}

/** A device's segments as one stage for each range of row counts. */
function joined(stages: readonly Stage[]): Stage[] {
  return (["tokens", "outputs"] as const).flatMap((rows) => {
    const own = stages.filter((stage) => stage.rows === rows);
    const starts = [...new Set(own.map(({ minRows }) => minRows))].sort((a, b) => a - b);
    return starts.map((minRows) => {
      const parts = own.filter((stage) => stage.minRows <= minRows && minRows <= stage.maxRows);
      const maxRows = Math.min(...parts.map((stage) => stage.maxRows));
      return { ...parts[0], minRows, maxRows, groups: parts.flatMap(({ groups }) => groups) };
    });
  });
}

function drawStage(stage: Stage): string[] {
  const { rows, minRows, maxRows, groups } = stage;
  const sections = sectionsOf(stage);
  const lines = table(sections.flatMap((section) => section.rows));
  const count = minRows === maxRows ? minRows : `${minRows} to ${maxRows}`;
  return [
    `${rows === "tokens" ? "Token" : "Output"} rows: ${count}, in ${groups.length} groups`,
    ...sections.flatMap(({ layers, rows: own }) => [
      ...(layers.length > 0 ? [`  ${layers.length > 1 ? "layers" : "layer"} ${spans(layers)}`] : []),
      ...lines.splice(0, own.length).map((line) => `  ${line}`),
    ]),
    "",
  ];
}

export function drawPlan(
  { backend, digest, limits, stages, offloaded }: Plan,
  memory: Readonly<Record<string, number>>,
): string[] {
  const head = stages.filter(({ segment }) => segment === MTP_SEGMENT);
  const total = Object.values(memory).reduce((a, b) => a + b);
  const sizes = Object.entries({ ...memory, total }).map(([kind, bytes]) => [`  ${kind}`, formatBytes(bytes)]);
  return [
    `Plan ${digest}, for the ${backend} backend`,
    "",
    ...joined(stages.filter((stage) => !head.includes(stage))).flatMap(drawStage),
    ...(head.length > 0 ? ["What the MTP head runs for each draft", "", ...head.flatMap(drawStage)] : []),
    ...(offloaded ? ["What stays on the CPU", "", ...joined(offloaded.stages).flatMap(drawStage)] : []),
    `Memory, at a context of ${formatCount(limits.context)}`,
    ...table(sizes),
  ];
}
