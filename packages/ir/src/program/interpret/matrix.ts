import type { Lanes } from "../builtins/builtin.js";
import { halfFromBits, halfToBits, scalarView } from "../numbers.js";
import { type MatrixType, matrixLines, matrixShape } from "../types.js";
import type { Memory } from "./memory.js";
import type { Step } from "./workgroup.js";

export interface MatrixTransfer {
  readonly direction: "load" | "store";
  readonly type: MatrixType;
  /** Each subgroup's entries, row after row. */
  readonly matrix: Lanes;
  readonly memory: Memory;
  readonly offset: Lanes;
  readonly stride: Lanes;
  readonly columnMajor: boolean;
}

function componentView(type: MatrixType, bytes: Uint8Array): { [index: number]: number; BYTES_PER_ELEMENT: number } {
  const { component } = matrixShape(type);
  if (component === "u8") return bytes;
  return component === "i8"
    ? new Int8Array(bytes.buffer, bytes.byteOffset, bytes.length)
    : scalarView(component, bytes);
}

/** Moves each active subgroup's matrix to or from memory, whose bytes are read as the matrix's components. */
export function transferMatrix({ direction, type, matrix, memory, offset, stride, columnMajor }: MatrixTransfer): Step {
  const { rows, columns, component } = matrixShape(type);
  const lines = matrixLines(type, columnMajor);
  const components = componentView(type, memory.bytes);
  const perElement = memory.elementBytes / components.BYTES_PER_ELEMENT;
  const [lineStep, entryStep] = columnMajor ? [1, columns] : [columns, 1];
  const isHalf = component === "f16";
  const isLoad = direction === "load";

  return (group) =>
    group.eachWholeSubgroup((start, end, subgroup) => {
      const { active } = group;
      const lane = active[start];
      const accessor = group.size + subgroup;
      let sound = stride[lane] * memory.elementBytes >= lines.bytes;
      for (let i = start; i < end; i++)
        sound &&= offset[active[i]] === offset[lane] && stride[active[i]] === stride[lane];
      if (!sound) group.report("matrix-misuse", lane, offset[lane]);

      for (let line = 0; line < lines.count; line++) {
        const first = (offset[lane] + line * stride[lane]) * perElement;
        for (let i = 0; i < lines.length; i++) {
          const entry = subgroup * rows * columns + line * lineStep + i * entryStep;
          const element = Math.floor((first + i) / perElement);
          if (isLoad) {
            const stored = memory.mayRead(group, lane, element, accessor) ? components[first + i] : 0;
            matrix[entry] = isHalf ? halfFromBits(stored) : stored;
          } else if (memory.mayWrite(group, lane, element, accessor)) {
            components[first + i] = isHalf ? halfToBits(matrix[entry]) : matrix[entry];
          }
        }
      }
    });
}
