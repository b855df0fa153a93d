// Some families' GGUFs put the outputs of q and k that rope turns together side by side. transformers keeps them apart.
import { type Tensor, tensorBytes } from "../../formats/tensor.js";
import { layerOf, type ModelConfig } from "./config.js";
import type { RopeSettings } from "./rope.js";

/** Reorders each head's outputs, which are rows of a matrix or values of a bias, so that pairs meet, or back again. */
function withPairs(
  areAdjacent: boolean,
  source: Tensor,
  { headDim, rotated }: Pick<RopeSettings, "headDim" | "rotated">,
): Tensor {
  const isBias = source.rows === 1;
  const outputBytes = tensorBytes({ ...source, rows: 1, columns: isBias ? 1 : source.columns });
  const reordered = (heads: Uint8Array): Uint8Array => {
    const result = heads.slice();
    for (let head = 0; head * outputBytes < heads.length; head += headDim) {
      for (let output = 0; output < rotated; output++) {
        const apart = (head + (output >> 1) + (output % 2) * (rotated / 2)) * outputBytes;
        const adjacent = (head + output) * outputBytes;
        const [from, to] = areAdjacent ? [apart, adjacent] : [adjacent, apart];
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

/** Brings the pairs of q or k together, or parts them again. It leaves any other tensor alone. */
export function reorderedPairs(tensor: Tensor, { layers }: ModelConfig, areAdjacent: boolean): Tensor {
  const layer = /\.attn_[qk]\./.test(tensor.name) && layers[layerOf(tensor)];
  if (!layer) return tensor;
  // The converter does the same to a layer with no rope.
  const rope = layer.rope ?? layers.find((each) => each.rope)?.rope;
  return withPairs(areAdjacent, tensor, rope ?? { headDim: layer.headDim, rotated: layer.headDim });
}
