import type { BlockFormat, DecodeOnlyFormat } from "@plumbline/vocab/internal";
import { blockShapeOf } from "../blocks/formats.js";
import { backendSlot } from "../compute/backend.js";
import type { Codec } from "../contract/codec.js";
import { defineCodec } from "../contract/define.js";
import { floatsFrom } from "../contract/saved-floats.js";
import { CodecError, notFinite, wholeCount } from "../errors.js";
import { type Feedback, isRoundingOrder, sharesLength } from "../feedback/feedback.js";
import type { Overflow } from "../floats/minifloat.js";
import { decodeValues, encodeValues } from "../values.js";

function checkInputs(format: string, inputs: Float32Array, columns: number): void {
  if (wholeCount(format, inputs.length, columns, "values") === 0) {
    throw new CodecError(format, "bad-length", "found no inputs to train on.", "give rows that the matrix multiplies.");
  }
  const index = inputs.findIndex((value) => !Number.isFinite(value));
  if (index >= 0) throw notFinite(format, inputs[index], index);
}

function restored(saved: unknown, columns: number): Feedback | undefined {
  const [places, weights, shares] = ["places", "weights", "shares"].map((key) => floatsFrom(Object(saved)[key]));
  if (places?.length !== columns || weights?.length !== columns || shares?.length !== sharesLength(columns)) return;
  if (!isRoundingOrder(places) || !weights.every((weight) => weight > 0 && weight <= 1)) return;
  return { places: Uint32Array.from(places), weights, shares };
}

/** A block format that is trained on the inputs of a matrix, and rounds with error feedback. Its kernels load on use. */
export function feedbackCodec(
  format: BlockFormat | DecodeOnlyFormat,
  columns: number,
  overflow: Overflow,
): Codec<"tensor.f32", "bytes"> {
  return defineCodec<"tensor.f32", "bytes", Feedback, { backend: typeof backendSlot }>({
    name: format,
    input: "tensor.f32",
    output: "bytes",
    slots: { backend: backendSlot },
    training: {
      async fit(inputs, { dependency, signal }) {
        checkInputs(format, inputs, columns);
        const samples = { inputs: inputs.slice(), columns };
        const [{ alone }, { fitFeedback }] = await Promise.all([
          import("../feedback/crew.js"),
          import("../feedback/fit.js"),
        ]);
        return fitFeedback(samples, alone(dependency("backend"), signal));
      },
      save: (feedback) => Object.fromEntries(Object.entries(feedback).map(([key, each]) => [key, Array.from(each)])),
      restore: (saved) => restored(saved, columns),
    },
    async encode(values, { state, dependency }) {
      // This refuses a format that is only decoded.
      if (!("search" in blockShapeOf(format))) return encodeValues(format, values);
      const copy = values.slice();
      const [{ alone }, { encodeWithFeedback }] = await Promise.all([
        import("../feedback/crew.js"),
        import("../feedback/encode.js"),
      ]);
      return encodeWithFeedback(format as BlockFormat, copy, state, alone(dependency("backend")), overflow);
    },
    decode: (bytes) => decodeValues(format, bytes),
  });
}
