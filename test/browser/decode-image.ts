import { cutPicture } from "../../packages/llm/src/images/decode.js";
import type { ImageInput } from "../../packages/llm/src/images/image.js";
import { openPicture } from "../../packages/llm/src/images/picture.js";
import type { Rgb } from "../../packages/llm/src/images/rgb.js";

/** Upright, and at its own size. */
export async function decodeImage(image: unknown): Promise<Rgb> {
  const [whole] = await cutPicture(await openPicture(image as ImageInput, "The image"), {
    filter: "bicubic",
    sizes: [],
  });
  return whole;
}
