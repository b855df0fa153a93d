import { untilAborted } from "@plumbline/vocab/internal";
import { type ChatMessage, imagesIn } from "../chat/messages.js";
import type { ChatImages, ChatPrompt } from "../chat/prompt.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import type { Images } from "../images/images.js";
import type { PlacedTile, TowerGeometry } from "../models/parts/vision.js";

export type ImageOpener = (messages: readonly ChatMessage[], signal?: AbortSignal) => Promise<ChatImages | undefined>;

/** Checks the images of each chat. The code and the files that this takes are loaded at the first image. */
export function imageOpener(
  checkpoint: Checkpoint,
  geometry: () => Promise<TowerGeometry>,
  imageTokens: number | undefined,
): ImageOpener {
  let loading: Promise<Images> | undefined;
  async function load(): Promise<Images> {
    const tower = await geometry();
    return (await import("../images/open.js")).openImages(checkpoint, tower, imageTokens);
  }
  return async (messages, signal) => {
    const given = imagesIn(messages);
    if (given.length === 0) return undefined;
    loading ??= load().catch((error) => {
      // The network may be back for the next image.
      loading = undefined;
      throw error;
    });
    const images = await untilAborted(loading, signal);
    return { processor: images.processor, given, opened: await images.open(given, signal) };
  };
}

/** Decodes the images that a prompt has kept. */
export async function tilesOf({ images }: ChatPrompt, signal?: AbortSignal): Promise<PlacedTile[]> {
  const placed: PlacedTile[] = [];
  for (const { image, positions } of images) {
    for (const [index, tile] of (await image.tiles(signal)).entries())
      placed.push({ position: positions[index], tile });
  }
  return placed;
}
