import { LlmError, quote } from "../base/errors.js";

/** Not written in the `import`, where a bundler would follow it to a native addon. Node finds it when it is needed. */
const SHARP = "sharp";

interface ImageFile {
  readonly bytes: Uint8Array;
  readonly width: number;
  readonly height: number;
  readonly isCmyk?: boolean;
  readonly pieces: readonly Uint8Array[];
}

async function loadSharp(): Promise<typeof import("sharp").default> {
  try {
    return (await import(/* webpackIgnore: true */ /* @vite-ignore */ SHARP)).default;
  } catch (cause) {
    const problem = `Node decodes images with the sharp package, which would not load: ${quote((cause as Error).message.split("\n", 1)[0])}.`;
    throw new LlmError("no-image-decoder", problem, "run `npm install sharp`, or pass pixels.", { cause });
  }
}

/** The first frame as it is stored, with no rotation or colour profile applied, in 8 bits. */
export async function decodeImage(
  file: ImageFile,
): Promise<Blob | { readonly width: number; readonly height: number; readonly data: Uint8Array }> {
  const sharp = await loadSharp();
  // Photos from many phones draw warnings.
  const image = sharp(file.bytes, { ignoreIcc: true, failOn: "error", limitInputPixels: file.width * file.height });
  if (file.isCmyk) image.pipelineColourspace("cmyk").toColourspace("cmyk");
  const { data, info } = await image.raw().toBuffer({ resolveWithObject: true });
  return { width: info.width, height: info.height, data };
}
