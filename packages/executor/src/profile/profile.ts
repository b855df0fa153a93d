import { GREEDY, pagesFor, type Runner, type Span } from "../backend/backend.js";
import { isEncoder, tableRows } from "../cascade/sizing.js";
import { type Group, nodesOf, type Plan, stagesFor } from "../plan/plan.js";
import { bytesMoved } from "./traffic.js";

/** What one kernel took in a step, over all the layers in which it runs the same nodes. */
export interface KernelProfile {
  /** The fusion rule's id, or else the kernel's. */
  readonly kernel: string;
  /** The nodes' names, without their layer. */
  readonly nodes: readonly string[];
  readonly calls: number;
  readonly ms: number;
  /** The least that it must read and write. */
  readonly bytes: number;
}

export interface StepProfile {
  readonly tokens: number;
  /** Of the first token. */
  readonly position: number;
  /** The slowest first. */
  readonly kernels: readonly KernelProfile[];
}

const MOST_TOKENS = 512;
/** Runs that are thrown away, while engines compile and caches fill; and those whose median counts. */
const WARM_UPS = 2;
const RUNS = 7;

/** As long a prompt as one step takes, and then one token more. */
function spansOf(plan: Plan): Span[] {
  const nodes = nodesOf(plan);
  const { context, tokens, chunk: most = tokens, outputs } = plan.limits;
  const length = Math.max(1, Math.min(MOST_TOKENS, most, context - 1));
  const vocabulary = tableRows({ nodes, outputs: [] }, "token");
  const spanOf = (position: number, count: number): Span => ({
    sequence: 0,
    // Tokens from all over the vocabulary, so that a mixture's rows go to different experts.
    tokens: Array.from({ length: count }, (_, index) => ((position + index) * 7919) % vocabulary),
    position,
    pages: Array.from({ length: pagesFor(position + count) }, (_, page) => page),
    outputs: isEncoder(nodes) ? Math.min(count, outputs) : 1,
    sampling: GREEDY,
  });
  return isEncoder(nodes) || length === context ? [spanOf(0, length)] : [spanOf(0, length), spanOf(length, 1)];
}

function labelOf({ rule, kernel, nodes }: Group): Pick<KernelProfile, "kernel" | "nodes"> {
  return { kernel: rule ?? kernel, nodes: nodes.map(({ name }) => name.replace(/^blk\.\d+\./, "")) };
}

function median(numbers: readonly number[]): number {
  return numbers.toSorted((a, b) => a - b)[numbers.length >> 1];
}

function summarize(plan: Plan, span: Span, runs: readonly number[][]): StepProfile {
  const nodes = new Map(nodesOf(plan).map((node) => [node.name, node]));
  const stages = stagesFor(plan, { tokens: span.tokens.length, outputs: span.outputs });
  const groups = stages.flatMap((stage) => stage.groups.map((group) => ({ stage, group })));
  const kinds = new Map<string, KernelProfile>();
  for (const [index, { stage, group }] of groups.entries()) {
    const label = labelOf(group);
    const key = JSON.stringify(label);
    const { calls = 0, ms = 0, bytes = 0 } = kinds.get(key) ?? {};
    kinds.set(key, {
      ...label,
      calls: calls + 1,
      ms: ms + median(runs.map((times) => times[index])),
      bytes: bytes + bytesMoved(group, stage, span, plan, nodes),
    });
  }
  return {
    tokens: span.tokens.length,
    position: span.position,
    kernels: [...kinds.values()].sort((a, b) => b.ms - a.ms),
  };
}

/** Times a prompt step and a decode step; an encoder has only the first. */
export async function profileSteps(runner: Required<Runner>, signal?: AbortSignal): Promise<StepProfile[]> {
  const profiles: StepProfile[] = [];
  for (const span of spansOf(runner.plan)) {
    const runs: number[][] = [];
    const received = nodesOf(runner.plan).filter(({ op }) => op === "receive");
    const given = Object.fromEntries(
      received.map(({ name, width }) => [name, new Float32Array(span.tokens.length * width)]),
    );
    for (let run = 0; run < WARM_UPS + RUNS; run++) {
      signal?.throwIfAborted();
      runs.push(await runner.time({ spans: [span], read: [], given }));
    }
    profiles.push(summarize(runner.plan, span, runs.slice(WARM_UPS)));
  }
  return profiles;
}
