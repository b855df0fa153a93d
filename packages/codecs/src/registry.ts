import { BLOCK_FORMATS, DECODE_ONLY_FORMATS } from "@plumbline/vocab";
import { type BlockFormat, type DecodeOnlyFormat, parseFormat } from "@plumbline/vocab/internal";
import { type AffineOptions, affineCodec } from "./codecs/affine.js";
import { binaryEmbeddingCodec, type EmbeddingOptions } from "./codecs/binary-embedding.js";
import { type BlockOptions, blockCodec } from "./codecs/blocks.js";
import { FLOAT_NAMES, type FloatName, floatCodec, type OverflowOptions } from "./codecs/floats.js";
import { int8EmbeddingCodec } from "./codecs/int8-embedding.js";
import { losslessCodec } from "./codecs/lossless.js";
import { type ProductOptions, type ProductQuantizer, productCodec } from "./codecs/product.js";
import { type ScaledOptions, scaledCodec } from "./codecs/scaled.js";
import type { Codec } from "./contract/codec.js";
import type { Position } from "./contract/storage.js";
import { CodecError } from "./errors.js";
import type { ScaledFormat } from "./scaled/bytes.js";
import type { VectorCodec } from "./vectors/vector-codec.js";

/** Makes a fresh codec from the options given to `getCodec`. */
type Factory = (options: never) => Codec;

let factories: Map<string, Factory> | undefined;

/** Built on first use, so that a bundler can drop whatever a program never reaches. */
function allFactories(): Map<string, Factory> {
  factories ??= new Map<string, Factory>([
    ...FLOAT_NAMES.map((name) => [name, (options: OverflowOptions) => floatCodec(name, options)] as const),
    ...[...BLOCK_FORMATS, ...DECODE_ONLY_FORMATS].map(
      (name) => [name, (options: BlockOptions) => blockCodec(name, options)] as const,
    ),
    ["affine", affineCodec],
    ["pq", productCodec],
    ["int8-embedding", int8EmbeddingCodec],
    ["binary-embedding", binaryEmbeddingCodec],
    ["lossless", () => losslessCodec("lossless", "tensor.f32")],
    ["lossless-tensor", () => losslessCodec("lossless-tensor", "tensor")],
  ]);
  return factories;
}

function isScaledFormat(name: string): name is ScaledFormat {
  try {
    return /^(fp8|int8|..fp4)\//.test(parseFormat(name, "weight"));
  } catch {
    return false;
  }
}

type FromFloats<Options, Out extends Position> = { options: Options; codec: Codec<"tensor.f32", Out> };

/** The options and the type of each codec that is built in. */
type BuiltIn = { [Name in FloatName]: FromFloats<OverflowOptions, `tensor.${Name}`> } & {
  [Name in BlockFormat | DecodeOnlyFormat]: FromFloats<BlockOptions, "bytes">;
} & {
  affine: FromFloats<AffineOptions, "tensor.u8">;
  pq: { options: ProductOptions; codec: ProductQuantizer };
  "int8-embedding": { options: EmbeddingOptions; codec: VectorCodec };
  "binary-embedding": { options: EmbeddingOptions; codec: VectorCodec };
  lossless: FromFloats<never, "bytes">;
  "lossless-tensor": { options: never; codec: Codec<"tensor", "bytes"> };
};

type Entry<Name extends string> = Name extends keyof BuiltIn
  ? BuiltIn[Name]
  : Name extends ScaledFormat
    ? FromFloats<ScaledOptions, "bytes">
    : { options: object; codec: Codec };

/** A fresh codec, with no training and nothing bound. */
export function getCodec<Name extends string>(name: Name, options?: Entry<Name>["options"]): Entry<Name>["codec"];
export function getCodec(name: string, options: object = {}): Codec {
  if (isScaledFormat(name)) return scaledCodec(name, options);
  const factory = allFactories().get(name);
  if (factory) return factory(options as never);
  const scaled = ["(fp8|int8)/(tensor|token|channel|g<n>|block<r>x<c>)", "(nvfp4|mxfp4)/g<n>"];
  const problem = `found no such codec; expected one of ${[...allFactories().keys(), ...scaled].join(", ")}.`;
  throw new CodecError(name, "unknown-codec", problem, "use one of those names, or register the codec first.");
}

/** Lets `getCodec(name, options)` make a codec of one's own. Registering the same function again changes nothing. */
export function registerCodec<Options extends object>(name: string, create: (options: Options) => Codec): void {
  const existing = allFactories().get(name);
  if (isScaledFormat(name) || (existing && existing !== create)) {
    const problem = "found a codec of this name already; expected a new name.";
    throw new CodecError(name, "bad-definition", problem, "choose another name.");
  }
  allFactories().set(name, create);
}
