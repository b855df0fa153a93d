import { type BufferRef, type NodeOf, wgsl } from "@plumbline/ir";
import type { OpWith } from "@plumbline/ir/internal";
import type { Io, Launch, Site } from "../site.js";
import { inputRun } from "./activations.js";
import type { U32 } from "./arithmetic.js";
import { rowCount } from "./batch.js";
import type { Rows } from "./projection.js";
import { choose } from "./top-k.js";

const { min, u32 } = wgsl;

// How matmuls find their experts. A route's number is its row times `used`, plus its place among that row's.

type Routed = NodeOf<OpWith<"routed">>;

const THREADS = 256;

/** A group's expert, its first place in the list of routes, and how many routes it has. */
const GROUP_WORDS = 3;

function expertOf(io: Io, { inputs, used, experts }: Routed, route: U32): U32 {
  const chosen = inputRun(io, inputs[1], route.div(used), 2 * used).at(route.mod(used));
  return io.k.let("expert", min(u32(chosen), experts - 1));
}

function inputOf({ perRoute, used }: Routed, route: U32): U32 {
  return perRoute ? route : route.div(used);
}

/** With few rows, few share an expert: each workgroup takes one route, or each of its teams one of a row's. */
export function singleRoute(io: Io, node: Routed, teamThreads?: number): Rows {
  const { workgroupId, localIndex } = io.k;
  const route = teamThreads
    ? io.k.let("route", workgroupId.y.mul(node.used).add(localIndex.div(teamThreads)))
    : workgroupId.y;
  return { count: u32(1), input: () => inputOf(node, route), output: () => route, expert: expertOf(io, node, route) };
}

/** For a single row, each route's workgroups make the choice for themselves, and the first of them stores its part. */
export function chosenRoute(
  io: Io,
  node: Routed,
  choice: NodeOf<"top_k">,
  threads: number,
  element: "f32" | "u32",
): Rows {
  const { k } = io;
  const route = k.workgroupId.y;
  const chosen = choose(io, choice, u32(0), threads);
  k.if(k.workgroupId.x.eq(0).and(k.localIndex.eq(0)), () => chosen.store(route, element));
  const expert = k.let("expert", min(chosen.expertOf(route), node.experts - 1));
  return { count: u32(1), input: () => inputOf(node, route), output: () => route, expert };
}

/** The most groups of up to `size` routes, all to one expert, that this many rows can make. */
export function mostGroups({ used, experts }: Routed, rows: number, size: number): number {
  return Math.min(rows * used, experts + Math.floor((rows * used) / size));
}

/** The number of groups, each group's words, and then every route, sorted by expert. */
function groupTable(io: Io, node: Routed, size: number, access: "read" | "read_write"): [BufferRef<"u32">, number] {
  const { maxRows } = io.site.stage;
  const listStart = 1 + GROUP_WORDS * mostGroups(node, maxRows, size);
  return [io.scratch("u32", access, 4 * (listStart + maxRows * node.used)), listStart];
}

/** With many rows, each workgroup takes a group, so that an expert's weights are read once for all of it. */
export function groupedRoutes(io: Io, node: Routed, size: number): Rows {
  const { k } = io;
  const [table, listStart] = groupTable(io, node, size, "read");
  k.if(k.workgroupId.y.ge(table.at(0)), () => k.return());
  const word = (name: string, index: number): U32 =>
    k.let(name, table.at(k.workgroupId.y.mul(GROUP_WORDS).add(1 + index)));
  const [expert, first, count] = ["expert", "firstListed", "listed"].map(word);
  const output = (row: U32): U32 => k.let("route", table.at(first.add(min(row, count.sub(1))).add(listStart)));
  return { count, input: (row) => inputOf(node, output(row)), output, expert };
}

/** A counting sort. The order within an expert is left to the atomics: no result depends on it. */
function group(io: Io, node: Routed, size: number): void {
  const { k } = io;
  const [table, listStart] = groupTable(io, node, size, "read_write");
  const counts = k.workgroup("counts", "atomic<u32>", node.experts);
  const cursors = k.workgroup("cursors", "atomic<u32>", node.experts);
  const routes = rowCount(io).mul(node.used);
  const each = (name: string, below: U32 | number, body: (index: U32) => void): void => {
    k.for(name, { from: k.localIndex, below, step: THREADS }, body);
    k.barrier();
  };
  each("expert", node.experts, (expert) => counts.atomicStore(expert, 0));
  each("route", routes, (route) => counts.atomicAdd(expertOf(io, node, route), 1));
  each("expert", node.experts, (expert) => {
    const [first, groups] = [k.var("first", u32(0)), k.var("groups", u32(0))];
    k.for("earlier", { below: expert }, (earlier) => {
      const count = k.let("count", counts.atomicLoad(earlier));
      first.addAssign(count);
      groups.addAssign(count.add(size - 1).div(size));
    });
    cursors.atomicStore(expert, first);
    const count = k.let("count", counts.atomicLoad(expert));
    k.for("taken", { below: count, step: size }, (taken) => {
      const words = [expert, first.add(taken), min(count.sub(taken), size)];
      for (const [index, word] of words.entries()) table.store(groups.mul(GROUP_WORDS).add(1 + index), word);
      groups.addAssign(1);
    });
    k.if(expert.eq(node.experts - 1), () => table.store(0, groups));
  });
  k.for("route", { from: k.localIndex, below: routes, step: THREADS }, (route) => {
    table.store(cursors.atomicAdd(expertOf(io, node, route), 1).add(listStart), route);
  });
}

export function groupingLaunch(site: Site, node: Routed, size: number): Launch {
  return site.launch(
    "group_routes",
    THREADS,
    () => [1, 1, 1],
    (io) => group(io, node, size),
  );
}
