import { ROUND } from "../numbers.js";
import { type MatrixType, matrixShape, type ScalarOrVector, type ScalarType, scalarOf } from "../types.js";
import { alike, type Builtin, type Evaluate, isMadeOf, NUMBERS, type Signature } from "./builtin.js";
import { greater, lesser } from "./math.js";

export const MAX_SUBGROUP_SIZE = 128;
/** In the interpreter unless it is told otherwise, and in WebAssembly. */
export const DEFAULT_SUBGROUP_SIZE = 32;

/** Folds each subgroup's active lanes, lowest first. WGSL leaves the order open. */
function reduction(combine: (total: number, value: number) => number): Builtin {
  return {
    signature: alike(1, NUMBERS),
    needs: "subgroups",
    evaluate({ type, out, args: [value] }) {
      const round = ROUND[scalarOf(type as ScalarOrVector)];
      return (group) =>
        group.eachSubgroup((start, end) => {
          const { active } = group;
          for (let c = 0; c < out.length; c++) {
            let total = value[c][active[start]];
            for (let i = start + 1; i < end; i++) total = round(combine(total, value[c][active[i]]));
            for (let i = start; i < end; i++) out[c][active[i]] = total;
          }
        });
    },
  };
}

/** `sourceOf` gives the lane to read, counted within the subgroup. */
function shuffle(sourceOf: (lane: number, operand: number) => number): Builtin {
  return {
    signature: ([value, lane, extra]) => (!extra && isMadeOf(NUMBERS, value) && lane === "u32" ? value : undefined),
    needs: "subgroups",
    refuses: ([, lane]) => (lane?.[0] ?? 0) >= MAX_SUBGROUP_SIZE,
    evaluate({ out, args: [value, [operand]] }) {
      const isActive = new Uint8Array(MAX_SUBGROUP_SIZE);
      return (group) =>
        group.eachSubgroup((start, end, subgroup) => {
          const { active, subgroupSize } = group;
          const first = subgroup * subgroupSize;
          isActive.fill(0, 0, subgroupSize);
          for (let i = start; i < end; i++) isActive[active[i] - first] = 1;
          for (let i = start; i < end; i++) {
            const lane = active[i];
            const source = sourceOf(lane - first, operand[lane]);
            const found = source < subgroupSize && isActive[source] === 1;
            if (!found) group.reportInactiveLane(lane, source);
            for (let c = 0; c < out.length; c++) out[c][lane] = found ? value[c][first + source] : 0;
          }
        });
    },
  };
}

const ACCUMULATORS: Record<string, readonly string[]> = {
  f32: ["f32"],
  f16: ["f16", "f32"],
  i32: ["i32"],
  u32: ["u32"],
  i8: ["i32"],
  u8: ["u32"],
};

const product: Signature = (args) => {
  const [left, right, sum] = args.map((arg) => matrixShape(arg));
  if (args.length !== 3 || left?.role !== "left" || right?.role !== "right" || sum?.role !== "result") return undefined;
  const shapesMeet = left.columns === right.rows && left.rows === sum.rows && right.columns === sum.columns;
  const typesMeet = left.component === right.component && ACCUMULATORS[left.component].includes(sum.component);
  return shapesMeet && typesMeet ? args[2] : undefined;
};

/** Each entry is summed exactly and rounded once. */
const multiplyAccumulate: Evaluate = ({ type, argTypes, out: [out], args: [[left], [right], [addend]] }) => {
  const { rows, columns, component } = matrixShape(type as MatrixType);
  const { columns: depth, component: operand } = matrixShape(argTypes[0] as MatrixType);
  const round = ROUND[component as ScalarType];
  const wraps = operand === "u32" || operand === "i32";
  return (group) =>
    group.eachWholeSubgroup((_start, _end, subgroup) => {
      for (let row = subgroup * rows; row < (subgroup + 1) * rows; row++) {
        for (let column = 0; column < columns; column++) {
          let sum = addend[row * columns + column];
          for (let k = 0; k < depth; k++) {
            const a = left[row * depth + k];
            const b = right[(subgroup * depth + k) * columns + column];
            sum += wraps ? Math.imul(a, b) : a * b;
          }
          out[row * columns + column] = round(sum);
        }
      }
    });
};

export const SUBGROUP = {
  subgroupAdd: reduction((total, value) => total + value),
  subgroupMax: reduction(greater),
  subgroupMin: reduction(lesser),
  subgroupBroadcastFirst: reduction((first) => first),
  subgroupShuffle: shuffle((_lane, source) => source),
  subgroupShuffleXor: shuffle((lane, mask) => (lane ^ mask) >>> 0),
  subgroupMatrixMultiplyAccumulate: { signature: product, needs: "subgroupMatrix", evaluate: multiplyAccumulate },
} satisfies Record<string, Builtin>;
