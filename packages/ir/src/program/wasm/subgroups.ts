// A subgroup is several quads, so its members meet through scratch memory, as they would at a barrier.
import type { SUBGROUP } from "../builtins/subgroup.js";
import { DEFAULT_SUBGROUP_SIZE } from "../builtins/subgroup.js";
import type { Code } from "./body.js";
import { Buffer } from "./buffer.js";
import { at, I32, I32X4, i32, LANE_NUMBERS, shuffle, V128 } from "./instructions.js";
import { type Arithmetic, constant, type Lanes, QUAD, type Value, vectorOf } from "./lanes.js";

type Collective = (math: Arithmetic, operands: readonly Value[], active: Code) => Value;
export type CollectiveName = Exclude<keyof typeof SUBGROUP, "subgroupMatrixMultiplyAccumulate">;

const LANE_BITS = DEFAULT_SUBGROUP_SIZE - 1;

/** Folds the active lanes lowest first, as the interpreter does. Each quad goes on from the one before. */
function reduction(combine: (math: Arithmetic, total: Lanes, next: Lanes) => Lanes): Collective {
  return (math, [value], active) => {
    const { body } = math;
    const { firstLane, scratch } = body;
    const cell = body.hold("i32", scratch, firstLane, i32(~LANE_BITS), I32.and, I32.add);
    const reserve = (): Code => at(body.reserve(body.invocations + LANE_BITS));
    const spread = (vector: Code, lane: number): Code => [vector, vector, shuffle(lane, lane, lane, lane)];
    const continues = [i32(0), firstLane, i32(LANE_BITS), I32.and, i32(0), I32.ne, I32.sub, I32X4.splat];

    const totals = value.map((lanes) => {
      const [totalAt, begunAt] = [reserve(), reserve()];
      let total = math.exact(lanes.type, cell, V128.load, totalAt);
      let begun = math.exact("bool", cell, V128.load, begunAt, continues, V128.and);
      for (const lane of QUAD) {
        const next = math.exact(lanes.type, spread(vectorOf(lanes), lane));
        const counts = math.exact("bool", spread(active, lane));
        total = math.select(total, math.select(next, combine(math, total, next), begun), counts);
        begun = math.bitwise("or", begun, counts);
      }
      body.emit(cell, vectorOf(total), V128.store, totalAt, cell, vectorOf(begun), V128.store, begunAt);
      return totalAt;
    });
    body.meet();
    return totals.map((totalAt, component) => math.exact(value[component].type, cell, V128.load, totalAt));
  };
}

function exchange(sourceOf: (math: Arithmetic, invocation: Lanes, operand: Lanes) => Lanes): Collective {
  return (math, [value, [operand]]) => {
    const { body } = math;
    const { firstLane, scratch, invocations } = body;
    const offsets = value.map((lanes) => {
      const offset = body.reserve(4 * invocations);
      body.emit(scratch, firstLane, i32(4), I32.mul, I32.add, vectorOf(lanes), V128.store, at(offset));
      return offset;
    });
    body.meet();
    const source = sourceOf(math, { type: "u32", shared: firstLane, own: LANE_NUMBERS }, operand);
    return offsets.map((offset, component) => {
      const extent = { address: [scratch, i32(offset), I32.add], length: i32(invocations), discard: [] };
      const [bits] = new Buffer(body, "u32", extent).load(source);
      return math.exact(value[component].type, vectorOf(bits));
    });
  };
}

export const COLLECTIVES: Readonly<Record<CollectiveName, Collective>> = {
  subgroupAdd: reduction((math, total, next) => math.add(total, next)),
  subgroupMax: reduction((math, total, next) => math.extreme("gt", total, next)),
  subgroupMin: reduction((math, total, next) => math.extreme("lt", total, next)),
  subgroupBroadcastFirst: reduction((_math, first) => first),
  subgroupShuffle: exchange((math, invocation, lane) =>
    math.add(math.bitwise("and", invocation, constant("u32", ~LANE_BITS)), lane),
  ),
  subgroupShuffleXor: exchange((math, invocation, mask) => math.bitwise("xor", invocation, mask)),
};
