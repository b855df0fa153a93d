import { type NodeOf, wgsl } from "@plumbline/ir";
import { declaring } from "../../backend/declare.js";
import type { GpuKernel, Io } from "../site.js";
import { inputRun, vectorOf } from "./activations.js";
import { type F32, isNonFinite, sigmoid, type U32 } from "./arithmetic.js";
import { foldOver, hidden, rolled, sumOver } from "./loops.js";

const { bitcast, exp, f32, min, select, u32, vec2u } = wgsl;

const THREADS = 128;

/** The experts that a workgroup has chosen for a row. */
interface Choice {
  expertOf(route: U32): U32;
  /** Stores a route's expert and weight, in a binding of these elements. */
  store(route: U32, element: "f32" | "u32"): void;
}

/** The workgroup memory that a choice takes, at most. */
export function choiceBytes(experts: number): number {
  return 20 * experts + 64;
}

/** An integer in the order of the floats, which an atomic can take. Both zeros give the same. */
function orderOf(value: F32): U32 {
  const magnitude = bitcast("u32", value).and(0x7fffffff);
  return select(magnitude.add(2 ** 31), u32(2 ** 31).sub(magnitude), value.lt(0));
}

/**
 * The experts fall into as many groups as are to be chosen, so none that is below every group's best can be. The few that
 * are left count those that beat them.
 */
export function choose(io: Io, node: NodeOf<"top_k">, row: U32, threads: number): Choice {
  const { k } = io;
  const { used, bias } = node;
  const experts = io.site.stage.slots[node.inputs[0]].width;
  const logits = inputRun(io, node.inputs[0], row, experts);
  const merits = k.workgroup("merits", "f32", experts);
  /** Each group's best, and then the number of finalists. */
  const tallies = k.workgroup("tallies", "atomic<u32>", used + 1);
  /** A merit's order, and its expert. */
  const finalists = k.workgroup("finalists", "vec2u", experts);
  const chosen = k.workgroup("chosen", "u32", used);
  const each = (name: string, below: U32 | number, body: (index: U32) => void): void =>
    typeof below === "number" && below <= threads
      ? k.if(k.localIndex.lt(below), () => body(k.localIndex))
      : k.for(name, { from: k.localIndex, below, step: hidden(io, threads) }, body);

  each("tally", used + 1, (tally) => tallies.atomicStore(tally, 0));
  k.barrier();
  each("expert", experts, (expert) => {
    const logit = k.let("logit", logits.at(expert));
    io.flagNonFinite(isNonFinite(logit));
    const merit = k.let("merit", bias ? sigmoid(k, logit).add(vectorOf(io, bias).at(expert)) : logit);
    merits.store(expert, merit);
    tallies.atomicMax(expert.mod(used), orderOf(merit));
  });
  k.barrier();
  const least = foldOver(io, "least", used, u32(2 ** 32 - 1), (lowest, group) =>
    min(lowest, tallies.atomicLoad(group)),
  );
  each("expert", experts, (expert) => {
    const order = k.let("order", orderOf(k.let("merit", merits.at(expert))));
    k.if(order.ge(least), () => finalists.store(tallies.atomicAdd(used, 1), vec2u(order, expert)));
  });
  k.barrier();
  const count = k.let("count", tallies.atomicLoad(used));
  each("finalist", count, (finalist) => {
    const own = k.let("own", finalists.at(finalist));
    const rank = k.var("rank", u32(0));
    k.for("other", { below: count }, (index) => {
      const other = k.let("other", finalists.at(index));
      rank.addAssign(u32(other.x.add(u32(other.y.lt(own.y))).gt(own.x)));
    });
    k.if(rank.lt(used), () => chosen.store(rank, own.y));
  });
  k.barrier();

  const odds = (expert: U32): F32 =>
    node.scoring === "softmax"
      ? exp(merits.at(expert).sub(merits.at(chosen.at(0))))
      : sigmoid(k, k.let("logit", logits.at(expert)));
  const store: Choice["store"] = (route, element) => {
    const { buffer, start } = io.output(node.name, element);
    const total = k.var("total", f32(node.renormalize ? 1e-20 : Number(node.scoring === "sigmoid")));
    if (node.renormalize) total.addAssign(sumOver(io, "chosenOdds", used, (other) => odds(chosen.at(other))));
    else if (node.scoring === "softmax")
      k.for("other", { below: rolled(io, experts) }, (other) => total.addAssign(odds(other)));
    const word = k.let("word", row.mul(2 * used).add(route.add(start)));
    buffer.store(word, bitcast(element, f32(chosen.at(route))));
    const weight = odds(chosen.at(route)).mul(node.scale).div(total);
    const scaled = node.scales ? weight.mul(vectorOf(io, node.scales).at(chosen.at(route))) : weight;
    buffer.store(word.add(used), bitcast(element, scaled));
  };
  return { expertOf: (route) => chosen.at(route), store };
}

function chooseAlone(io: Io): void {
  const { k } = io;
  const node = io.site.group.nodes[0] as NodeOf<"top_k">;
  const { store } = choose(io, node, k.workgroupId.x, THREADS);
  k.for("route", { from: k.localIndex, below: node.used, step: hidden(io, THREADS) }, (route) => store(route, "f32"));
}

export const topKKernel: GpuKernel = {
  id: "top_k",
  ops: ["top_k"],
  declare: declaring({ top_k: { score: "f32" } }),
  launches: (site) => [site.launch("top_k", THREADS, (step) => [step[site.rows], 1, 1], chooseAlone)],
};
