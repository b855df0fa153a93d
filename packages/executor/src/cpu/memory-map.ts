import { isOp, weightsOf } from "@plumbline/ir";
import { matrixOf } from "@plumbline/ir/internal";
import { PAGE_TOKENS } from "../backend/backend.js";
import { mostPages, poolOf, poolsOf } from "../backend/pools.js";
import { layoutOfWeight } from "../backend/weight-bytes.js";
import { ExecutorError } from "../base/errors.js";
import { type Group, type Limits, nodesOf, type Plan, type PlannedNode } from "../plan/plan.js";
import { type BankMap, bankBytes, type MemoryMap, residentKey, type Workspace } from "./addresses.js";
import { kernelNamed } from "./kernels/index.js";
import { matmulScratchBytes } from "./kernels/multiply.js";
import { copyFor, descriptorOf } from "./layouts.js";
import { tileBytes, tileCount } from "./tiling.js";
import {
  aligned,
  cacheHeadBytes,
  LINE_WORDS,
  ownBytes,
  ropeKey,
  sharedBytes,
  stateBytes,
  temporariesOf,
  turnsBytes,
} from "./values.js";
import { type Address, WASM_PAGE_BYTES } from "./wasm.js";

/** One page short of 4 GiB, so that the address past any array still fits in 32 bits. */
export const MAX_BANK_BYTES = 2 ** 32 - WASM_PAGE_BYTES;

/** The first bytes belong to the kernels' flag. */
export const TEAM_AT = 128;

/** Weights pass through scratch memory as they load. This much keeps that quick, and within the processor's cache. */
const MIN_SCRATCH_BYTES = 2 ** 17;

function fullBytes(bank: BankMap, limits: Limits): number {
  return bankBytes(bank, (pool) => mostPages(pool, limits));
}

/** The initial and the largest size of a bank's memory. */
export function bankRange(bank: BankMap, plan: Plan): [bytes: number, maxBytes: number] {
  return [bankBytes(bank, () => 0), Math.min(fullBytes(bank, plan.limits), MAX_BANK_BYTES)];
}

function workspaceOf(plan: Plan, threads: number): Workspace {
  const { limits, stages } = plan;
  const most = (bytesOf: (group: Group, rows: number) => number): number =>
    aligned(Math.max(0, ...stages.flatMap((stage) => stage.groups.map((group) => bytesOf(group, stage.maxRows)))));
  const mostTemporaries = (bytesOf: (node: PlannedNode, rows: number) => number): number =>
    most((group, rows) => temporariesOf(group).reduce((sum, node) => sum + bytesOf(node, rows), 0));
  // What a matmul needs is also enough to stage a tile, or to expand one.
  const stagingBytes = (node: PlannedNode): number => {
    const matrix = matrixOf(node);
    return matrix ? matmulScratchBytes(matrix) : 0;
  };
  const scratchBytes = most((group) =>
    Math.max(MIN_SCRATCH_BYTES, kernelNamed(group.kernel).scratchBytes?.(group) ?? 0, ...group.nodes.map(stagingBytes)),
  );
  const threadBytes = scratchBytes + mostTemporaries(ownBytes);
  const tableBytes = 4 * Math.ceil(limits.context / PAGE_TOKENS);

  let end = TEAM_AT + 4 * LINE_WORDS * (threads + 1);
  const take = (bytes: number): Address => {
    const at = end;
    end += aligned(bytes);
    return at;
  };
  const described = [...new Set(weightsOf(nodesOf(plan)).map(({ format }) => format))].flatMap((format) => {
    const layout = layoutOfWeight({ format });
    const copy = layout && copyFor(format, layout);
    return copy ? { format, layout, copy } : [];
  });
  // ggml's codebooks are read at 16-bit addresses, so they come first. All of them together take under 60 KiB.
  const isEarly = ({ format, copy }: (typeof described)[number]): number => Number(copy === format);
  const layouts: Record<string, Workspace["layouts"][string]> = {};
  for (const { format, layout, copy } of described.sort((a, b) => isEarly(b) - isEarly(a))) {
    layouts[format] = { layout, copy, at: take(descriptorOf(layout, copy).length) };
  }
  const turns: Record<string, Workspace["turns"][string]> = {};
  for (const node of stages.flatMap((stage) => stage.groups.flatMap((group) => group.nodes))) {
    if (node.op !== "rope") continue;
    turns[ropeKey(node.rope)] ??= { rope: node.rope, at: take(limits.tokens * turnsBytes(node.rope)) };
  }
  return {
    layouts,
    turns,
    tableBytes,
    pools: poolsOf(limits),
    scratchBytes,
    threadBytes,
    lastSampledAt: take(4 * limits.sequences),
    tablesAt: take(limits.sequences * poolsOf(limits).length * tableBytes),
    buffers: plan.buffers.map(take),
    temporariesAt: take(mostTemporaries(sharedBytes)),
    exchangeAt: take(most((group) => kernelNamed(group.kernel).exchangeBytes?.(group, limits) ?? 0)),
    threadsAt: take(threads * threadBytes),
    end,
  };
}

/** Runs of nodes that stay in one bank. They end on the residual stream, so that is all that passes between banks. */
function runsOf(plan: Plan): PlannedNode[][] {
  return plan.stages.flatMap(({ groups }) => {
    const runs: PlannedNode[][] = [[]];
    for (const { nodes } of groups) {
      runs[runs.length - 1].push(...nodes);
      if (isOp(nodes[nodes.length - 1], "residual_add", "stream_add", "scale", "embed")) runs.push([]);
    }
    return runs;
  });
}

function withRun(bank: BankMap, run: readonly PlannedNode[], limits: Limits): BankMap {
  const residents = { ...bank.residents };
  const caches = { ...bank.caches };
  const states = { ...bank.states };
  const pageBytes = { ...bank.pageBytes };
  let { pagesAt } = bank;
  for (const node of run) {
    for (const weight of weightsOf([node])) {
      const form = weight === matrixOf(node) ? "tiles" : "f32";
      if (residentKey(weight, form) in residents) continue;
      residents[residentKey(weight, form)] = { weight, form, at: pagesAt };
      pagesAt += aligned(form === "tiles" ? tileCount(weight.rows) * tileBytes(weight) : 4 * weight.columns);
    }
    if (node.op === "state_snapshot" && !(node.name in states)) {
      states[node.name] = pagesAt;
      pagesAt += limits.sequences * stateBytes(node);
    }
    if (node.op === "kv_write" && !(node.name in caches)) {
      const pool = poolOf(node, limits);
      caches[node.name] = { pool, offset: limits.overlaysCaches ? 0 : (pageBytes[pool] ?? 0) };
      pageBytes[pool] = Math.max(pageBytes[pool] ?? 0, caches[node.name].offset + node.heads * cacheHeadBytes(node));
    }
  }
  return { residents, caches, states, pagesAt, pageBytes };
}

/** Whether a bank has a matrix or a cache that the run uses, as it does for a head tied to the embedding. */
function serves(bank: BankMap, run: readonly PlannedNode[]): boolean {
  return run.some((node) => {
    const matrix = matrixOf(node);
    if (matrix) return residentKey(matrix, "tiles") in bank.residents;
    return [node.name, ...node.inputs].some(
      (name) => Object.hasOwn(bank.caches, name) || Object.hasOwn(bank.states, name),
    );
  });
}

/** A run with those that read a cache which it writes. They must join its bank, so that must have room for them. */
function withSharers(run: readonly PlannedNode[], runs: readonly PlannedNode[][]): PlannedNode[] {
  const caches = run.filter(({ op }) => op === "kv_write").map(({ name }) => name);
  const shares = (other: readonly PlannedNode[]): boolean =>
    other.some(({ inputs }) => inputs.some((name) => caches.includes(name)));
  return [...run, ...(caches.length > 0 ? runs.filter(shares).flat() : [])];
}

/** Places everything that a plan needs. A bank takes layers while they and their full cache fit in `capacity`. */
export function mapMemory(plan: Plan, threads: number, capacity: number): MemoryMap {
  const workspace = workspaceOf(plan, threads);
  const empty: BankMap = { residents: {}, caches: {}, states: {}, pagesAt: workspace.end, pageBytes: {} };
  const banks = [empty];
  const homes = new Map<string, number>();
  // Room for the norms and biases of a run that comes back to a bank.
  const roomy = capacity - capacity / 256;

  const runs = runsOf(plan);
  for (const run of runs) {
    const nodes = withSharers(run, runs);
    let home = banks.findIndex((bank) => serves(bank, run));
    if (home < 0) {
      const last = banks[banks.length - 1];
      const needed = fullBytes(withRun(last, nodes, plan.limits), plan.limits);
      if (needed > roomy && needed > fullBytes(last, plan.limits) && last.pagesAt > empty.pagesAt) banks.push(empty);
      home = banks.length - 1;
    }
    banks[home] = withRun(banks[home], nodes, plan.limits);
    for (const node of run) homes.set(node.name, home);
    const bytes = bankBytes(banks[home], () => 1);
    if (bytes > MAX_BANK_BYTES) {
      throw new ExecutorError(
        "out-of-memory",
        `The layer that ends at ${run.at(-1)?.name} needs ${bytes} bytes; a WebAssembly memory holds ${MAX_BANK_BYTES}.`,
        'use a quantized model, or `backend: "gpu"`.',
      );
    }
  }
  return { workspace, banks, homes: Object.fromEntries(homes) };
}
