// What passes between an image processor, which resizes and cuts pictures, and a vision tower, which encodes them.

/** What a processor must know of a tower. All of it comes from headers, so no weight has been read. */
export interface TowerGeometry {
  /** Whose processor the tower was trained with. */
  readonly processor: "qwen" | "gemma3" | "gemma4" | "idefics3";
  /** The side, in pixels, of the square that becomes one token. A tile's sides are multiples of it, or else `tilePixels`. */
  readonly tokenPixels: number;
  /** The side of every tile, for a tower that takes only one size. */
  readonly tilePixels?: number;
  /** The longest side of a tile, for a tower whose table of positions ends there. */
  readonly sidePixels?: number;
  /** The most tokens in one tile. */
  readonly mostTokens: number;
  /** A GGUF projector's keys under `clip.vision.`, such as `image_mean`. A folder has its processor's files instead. */
  readonly stated?: (key: string) => unknown;
}

/** A resized picture, or one part of it: what the tower encodes in one pass. */
export interface Tile {
  readonly width: number;
  readonly height: number;
  /** Red, green and blue for each pixel, row after row. */
  readonly pixels: Uint8Array;
  /** The value that each byte stands for once it is rescaled and normalised: 256 for red, then green, then blue. */
  readonly levels: Float32Array;
}

/** A tile in a prompt. It takes the place of `tokensOf` tokens, which are the placeholder, if the vocabulary has one. */
export interface PlacedTile {
  readonly position: number;
  readonly tile: Tile;
}

export function tokensOf({ width, height }: Pick<Tile, "width" | "height">, { tokenPixels }: TowerGeometry): number {
  return Math.floor(width / tokenPixels) * Math.floor(height / tokenPixels);
}
