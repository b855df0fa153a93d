// Some families' GGUFs put the outputs of q and k that rope turns together side by side. transformers keeps them apart.
import type { Container } from "../../formats/source.js";
import { type Tensor, tensorBytes } from "../../formats/tensor.js";
import type { ModelConfig } from "./config.js";
import type { Family } from "./family.js";
import type { RopeSettings } from "./rope.js";

/** Reorders each head's outputs, which are rows of a matrix or values of a bias, as one container has them. */
function withPairsFor(container: Container, source: Tensor, { headDim, rotated }: RopeSettings): Tensor {
  const isBias = source.rows === 1;
  const outputBytes = tensorBytes({ ...source, rows: 1, columns: isBias ? 1 : source.columns });
  const reordered = (heads: Uint8Array): Uint8Array => {
    const result = heads.slice();
    for (let head = 0; head * outputBytes < heads.length; head += headDim) {
      for (let output = 0; output < rotated; output++) {
        const apart = (head + (output >> 1) + (output % 2) * (rotated / 2)) * outputBytes;
        const adjacent = (head + output) * outputBytes;
        const [from, to] = container === "gguf" ? [apart, adjacent] : [adjacent, apart];
        result.set(heads.subarray(from, from + outputBytes), to);
      }
    }
    return result;
  };
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    if (isBias) return reordered(await source.read(0, 1));
    const skipped = firstRow % headDim;
    const heads = await source.read(firstRow - skipped, Math.ceil((skipped + rowCount) / headDim) * headDim);
    return reordered(heads).subarray(skipped * outputBytes, (skipped + rowCount) * outputBytes);
  }
  return { ...source, read };
}

/** A tensor of the other container's, in the order that `container` has it. */
export function reorderedPairs(tensor: Tensor, family: Family, { layers }: ModelConfig, container: Container): Tensor {
  const rope = layers.find((layer) => layer.rope)?.rope;
  const isPaired = rope && family.rope?.pairing === "adjacent" && /\.attn_[qk]\./.test(tensor.name);
  return isPaired ? withPairsFor(container, tensor, rope) : tensor;
}
