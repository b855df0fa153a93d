// What the kernels on matrix units share.
import type { Var } from "@plumbline/ir/internal";
import type { Capabilities } from "../device.js";

/** f16 values in one 16-byte element of workgroup memory. */
export const OCTET = 8;

export type MatrixUnits = NonNullable<Capabilities["matrix"]>;
export type Sum = Var<`subgroup_matrix_result<${string}>`>;

/** Each row or column of a matrix needs a thread of its own, and a tile needs the memory. */
export function hasMatrixUnits(capabilities: Capabilities): capabilities is Capabilities & { matrix: MatrixUnits } {
  const { matrix, workgroupBytes, compact } = capabilities;
  if (!matrix || compact || workgroupBytes < 2880 * matrix.side) return false;
  return matrix.side <= matrix.subgroupSize && matrix.subgroupSize <= 32;
}
