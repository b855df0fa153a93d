import { DEFAULT_SUBGROUP_SIZE } from "../builtins/subgroup.js";
import type { IdName, Triple } from "../program.js";
import { LANE_NUMBERS } from "./instructions.js";
import { type Arithmetic, constant, type Lanes, type Value } from "./lanes.js";

export interface Placement {
  readonly ids: Readonly<Record<IdName, Value>>;
  /** False in the lanes past the end of the workgroup or the dispatch. */
  readonly exists: Lanes;
}

/** Where a quad's invocations are, when each call runs `abreast` workgroups that are neighbours along x. */
export function placementOf(math: Arithmetic, size: Triple, abreast: number, workgroupCount: Value): Placement {
  const u32 = (value: number): Lanes => constant("u32", value);
  /** The quotient and the remainder. A quad never straddles a multiple of 4, so only its first lane is divided. */
  const split = (index: Lanes, divisor: number): [Lanes, Lanes] => {
    if (divisor === 1) return [index, u32(0)];
    const isAligned = divisor % 4 === 0 && index.own === LANE_NUMBERS;
    const dividend = isAligned ? { ...index, own: undefined } : index;
    const remainder = math.divide("rem", dividend, u32(divisor));
    return [math.divide("div", dividend, u32(divisor)), isAligned ? { ...remainder, own: LANE_NUMBERS } : remainder];
  };
  const { firstLane, position, invocations } = math.body;
  const [width, height] = size;
  const lane: Lanes = { type: "u32", shared: firstLane, own: LANE_NUMBERS };
  const [row, column] = split(lane, width * abreast);
  const [z, y] = split(row, height);
  const [neighbour, x] = abreast === 1 ? [u32(0), column] : split(column, width);
  const origin = position.map((shared, axis) => math.mul({ type: "u32", shared }, u32(axis === 0 ? abreast : 1)));
  const workgroupId = origin.with(0, math.add(origin[0], neighbour));
  const localIndex = abreast === 1 ? lane : math.add(math.mul(row, u32(width)), x);
  const [subgroupId, subgroupLane] = split(localIndex, DEFAULT_SUBGROUP_SIZE);
  const inDispatch = math.compare("lt", workgroupId[0], workgroupCount[0]);
  return {
    ids: {
      localIndex: [localIndex],
      localId: [x, y, z],
      globalId: [column, y, z].map((within, axis) => math.add(math.mul(origin[axis], u32(size[axis])), within)),
      workgroupId,
      workgroupCount,
      subgroupSize: [u32(DEFAULT_SUBGROUP_SIZE)],
      subgroupLane: [subgroupLane],
      subgroupId: [subgroupId],
    },
    exists: math.bitwise("and", inDispatch, math.compare("lt", lane, u32(invocations))),
  };
}
