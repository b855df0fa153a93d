// Each model's image processor: the size that it gives a picture, and the tokens that it puts around it.
import type { Settings } from "../formats/settings.js";
import type { TowerGeometry } from "../models/parts/vision.js";
import type { Cut } from "./cut.js";
import type { Size } from "./image.js";
import type { Filter } from "./resize.js";

/** What becomes of one picture. */
export interface Layout extends Omit<Cut, "filter"> {
  readonly tiles: readonly Size[];
  /** What stands for the placeholder in the prompt: a text before each tile, and one after the last. */
  readonly texts: readonly string[];
}

export interface Context {
  /** In the words of transformers' image processor. */
  readonly settings: Settings;
  readonly tower: TowerGeometry;
  /** The user's limit on one image's tokens, in place of the processor's. */
  readonly imageTokens?: number;
}

export interface ProcessorKind {
  /** What its `image_processor_type` matches. */
  readonly type: RegExp;
  /** The token that a template prints for an image, and with what around it. */
  readonly placeholder: string;
  readonly printed?: string;
  /** The token that transformers puts at each of a tile's positions. */
  readonly imageToken: string;
  readonly defaults: {
    readonly filter: Filter;
    readonly normalizes: boolean;
    readonly mean?: readonly number[];
    readonly std?: readonly number[];
  };
  read(context: Context): (picture: Size) => Layout;
}

function whole(size: Size, before: string, after: string): Layout {
  return { sizes: [size], tiles: [size], texts: [before, after] };
}

/** Python's `round`, which takes a half to the even side. */
function roundEven(value: number): number {
  return value % 2 === 0.5 ? Math.floor(value) : Math.round(value);
}

/** The size for a number of tokens across and down. Rounding can take a thin picture past what the tower holds. */
function sizeOf([across, down]: readonly number[], mostTokens: number, tower: TowerGeometry): Size {
  const longest = Math.min(
    Math.floor(mostTokens / Math.min(across, down)),
    Math.floor((tower.sidePixels ?? Number.POSITIVE_INFINITY) / tower.tokenPixels),
  );
  const [width, height] = [across, down].map((tokens) => Math.max(1, Math.min(tokens, longest)) * tower.tokenPixels);
  return { width, height };
}

/** The processor's files must describe the tower that is beside them. */
function expectProduct({ settings, tower }: Context, patch: string, merged: string): void {
  if (!settings.has(patch) || !settings.has(merged)) return;
  if (settings.count(patch) * settings.count(merged) === tower.tokenPixels) return;
  throw settings.invalid(patch, `one that makes ${tower.tokenPixels} when multiplied by ${merged}, as in the tower`);
}

function expectTile({ settings, tower }: Context, section: string, key: string): number {
  const side = tower.tilePixels as number;
  if (settings.section(section).count(key, side) === side) return side;
  throw settings.section(section).invalid(key, `${side}, as in the tower`);
}

/** As in llama.cpp, for a GGUF that records no least size. */
const QWEN_LEAST_TOKENS = 8;

const qwen: ProcessorKind = {
  type: /^Qwen2VL/,
  placeholder: "<|image_pad|>",
  printed: "<|vision_start|><|image_pad|><|vision_end|>",
  imageToken: "<|image_pad|>",
  defaults: {
    filter: "bicubic",
    normalizes: true,
    mean: [0.48145466, 0.4578275, 0.40821073],
    std: [0.26862954, 0.26130258, 0.27577711],
  },
  read(context) {
    const { settings, tower, imageTokens } = context;
    expectProduct(context, "patch_size", "merge_size");
    const [side, area] = [tower.tokenPixels, tower.tokenPixels ** 2];
    const limit = (older: string, key: string, fallback: number): number =>
      settings.has(older) ? settings.count(older) : settings.section("size").count(key, fallback);
    const mostTokens = Math.min(imageTokens ?? tower.mostTokens, tower.mostTokens);
    const stated = limit("max_pixels", "longest_edge", tower.stated ? mostTokens * area : 1280 * 28 ** 2);
    const most = Math.min(imageTokens ? Number.POSITIVE_INFINITY : stated, mostTokens * area);
    const least = Math.min(
      limit("min_pixels", "shortest_edge", tower.stated ? QWEN_LEAST_TOKENS * area : 56 ** 2),
      most,
    );
    return ({ width, height }) => {
      const sides = [width, height];
      let grid = sides.map((each) => roundEven(each / side));
      const pixels = grid[0] * grid[1] * area;
      if (pixels > most) {
        const shrink = Math.sqrt((width * height) / most);
        grid = sides.map((each) => Math.max(1, Math.floor(each / shrink / side)));
      } else if (pixels < least) {
        const grow = Math.sqrt(least / (width * height));
        grid = sides.map((each) => Math.ceil((each * grow) / side));
      }
      return whole(sizeOf(grid, mostTokens, tower), "", "");
    };
  },
};

const gemma4: ProcessorKind = {
  type: /^Gemma4/,
  placeholder: "<|image|>",
  imageToken: "<|image|>",
  defaults: { filter: "bicubic", normalizes: false, mean: [0, 0, 0], std: [1, 1, 1] },
  read(context) {
    const { settings, tower, imageTokens } = context;
    expectProduct(context, "patch_size", "pooling_kernel_size");
    const stated = settings.count("max_soft_tokens", Math.min(280, tower.mostTokens), tower.mostTokens);
    const budget = Math.min(imageTokens ?? stated, tower.mostTokens);
    return ({ width, height }) => {
      const scale = Math.sqrt((budget * tower.tokenPixels ** 2) / (width * height));
      const [across, down] = [width, height].map((each) => Math.floor((scale * each) / tower.tokenPixels));
      const grid =
        down === 0 ? [Math.floor(width / height), 1] : across === 0 ? [1, Math.floor(height / width)] : [across, down];
      return whole(sizeOf(grid, budget, tower), "<|image>", "<image|>");
    };
  },
};

const gemma3: ProcessorKind = {
  type: /^Gemma3(?!n)/,
  placeholder: "<start_of_image>",
  imageToken: "<image_soft_token>",
  defaults: { filter: "bilinear", normalizes: true },
  read(context) {
    context.settings.allowOnly({ do_pan_and_scan: [false] });
    const [width, height] = ["width", "height"].map((key) => expectTile(context, "size", key));
    return () => whole({ width, height }, "\n\n<start_of_image>", "<end_of_image>\n\n");
  },
};

const IDEFICS_LONGEST = 4096;
const AROUND = "<fake_token_around_image>";

/** A size whose longer side is `length`. `round` makes the shorter one from the whole pixels that keep the shape. */
function withLongerSide({ width, height }: Size, length: number, round = (side: number) => side): Size {
  const ratio = width / height;
  const shorter = (exact: number): number => Math.max(1, round(Math.trunc(exact)));
  return width >= height
    ? { width: length, height: shorter(length / ratio) }
    : { width: shorter(length * ratio), height: length };
}

const idefics3: ProcessorKind = {
  type: /^(Idefics3|SmolVLM)/,
  placeholder: "<image>",
  imageToken: "<image>",
  defaults: { filter: "lanczos", normalizes: true },
  read(context) {
    const { settings, tower, imageTokens } = context;
    const side = expectTile(context, "max_image_size", "longest_edge");
    const tile = { width: side, height: side };
    const stated = settings.section("size").count("longest_edge", 4 * side);
    // A square picture makes the most tiles, and the overview is one more.
    const tilesAllowed = imageTokens && imageTokens / (side / tower.tokenPixels) ** 2 - 1;
    const allowed = tilesAllowed === undefined ? stated : Math.floor(Math.sqrt(Math.max(1, tilesAllowed))) * side;
    const splits = settings.flag("do_image_splitting", true);
    const inTiles = (length: number): number => Math.max(1, Math.ceil(length / side)) * side;
    return (picture) => {
      // The tokenizer names no more rows and columns than the processor's own size needs.
      const scaled = withLongerSide(picture, Math.min(allowed, stated), (shorter) => shorter + (shorter % 2));
      const first =
        Math.max(scaled.width, scaled.height) > IDEFICS_LONGEST ? withLongerSide(scaled, IDEFICS_LONGEST) : scaled;
      const second = splits ? withLongerSide(first, inTiles(Math.max(first.width, first.height)), inTiles) : tile;
      const [columns, rows] = [second.width / side, second.height / side];
      const overview = `${AROUND}<global-img>`;
      if (columns * rows === 1) return { ...whole(tile, overview, AROUND), sizes: [first, second] };
      const texts = Array.from({ length: rows * columns }, (_, index) => {
        const [row, column] = [Math.floor(index / columns) + 1, (index % columns) + 1];
        return `${index > 0 && column === 1 ? "\n" : ""}${AROUND}<row_${row}_col_${column}>`;
      });
      const tiles = Array.from({ length: texts.length + 1 }, () => tile);
      return { sizes: [first, second], square: side, tiles, texts: [...texts, `\n\n${overview}`, AROUND] };
    };
  },
};

export const PROCESSORS: Readonly<Record<TowerGeometry["processor"], ProcessorKind>> = {
  qwen,
  gemma3,
  gemma4,
  idefics3,
};
