import { createHash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { drawn, EXPECTED_IMAGES, imageFile } from "../../../../test/support/pictures.js";
import { Settings } from "../../src/formats/settings.js";
import { Images } from "../../src/images/images.js";
import { readProcessor } from "../../src/images/read-processor.js";
import type { TowerGeometry } from "../../src/models/parts/vision.js";

function imagesOf(given: object, settings: Record<string, unknown> = {}, imageTokens?: number): Images {
  const tower = { mostTokens: 4096, ...given } as TowerGeometry;
  return new Images(readProcessor(Settings.of("its config", settings), tower, imageTokens), tower);
}

test.for(EXPECTED_IMAGES.processed)(
  "$settings.image_processor_type gives transformers' pixel values, to the bit",
  async ({ tower, settings, cases }) => {
    const found = [];
    for (const [width, height] of cases) {
      const [image] = await imagesOf(tower, settings).open([drawn(width, height)]);
      const tiles = await image.tiles();
      const hash = createHash("sha256");
      for (const { pixels, levels } of tiles)
        hash.update(Float32Array.from(pixels, (byte, at) => levels[(at % 3) * 256 + byte]));
      expect(image.lengths).toHaveLength(tiles.length);
      found.push([
        width,
        height,
        `${tiles.length} of ${tiles[0].width}x${tiles[0].height}`,
        hash.digest("hex").slice(0, 16),
      ]);
    }
    expect(found).toEqual(cases);
  },
);

const QWEN = { processor: "qwen", tokenPixels: 32 };
const PUBLISHED = { size: { shortest_edge: 65_536, longest_edge: 16_777_216 } };
const GEMMA4 = { processor: "gemma4", tokenPixels: 48 };
const SMOL = { processor: "idefics3", tokenPixels: 64, tilePixels: 512 };

describe("an image's tokens", () => {
  test.each([
    ["a photo leaves room in the default context", QWEN, PUBLISHED, undefined, 8000, 6000, 73 * 55],
    ["a limit takes the place of the config's", QWEN, {}, 2000, 8000, 6000, 51 * 38],
    ["a limit below the least size holds", QWEN, PUBLISHED, 16, 10, 10, 16],
    ["so does one that rounding up would pass", QWEN, PUBLISHED, 100, 1, 60_000, 100],
    ["Gemma 4 takes it as its budget", GEMMA4, {}, 1120, 1000, 1000, 33 * 33],
    ["and keeps within its table of positions", { ...GEMMA4, sidePixels: 480 }, {}, undefined, 1, 1000, 10],
    ["SmolVLM has fewer tiles", SMOL, {}, 320, 1024, 768, 320],
    ["down to one", SMOL, {}, 1, 1024, 768, 64],
  ])("%s", (_name, tower, settings, imageTokens, width, height, tokens) => {
    const { tiles } = imagesOf(tower, settings, imageTokens).processor.layOut({ width, height });
    expect(tiles.reduce((sum, tile) => sum + (tile.width * tile.height) / tower.tokenPixels ** 2, 0)).toBe(tokens);
  });
});

test.each([
  [QWEN, { resample: 0 }, "unsupported-model", /^resample is 0/],
  [QWEN, { do_resize: false }, "unsupported-model", /^do_resize is false/],
  [QWEN, { image_processor_type: "CLIPImageProcessor" }, "unsupported-model", /^image_processor_type is "CLIP/],
  [QWEN, { patch_size: 14, merge_size: 2 }, "corrupt-model", /^patch_size is 14/],
  [QWEN, { image_std: [1, 0, 1] }, "corrupt-model", /^image_std is \[1,0,1\]/],
  [{ ...SMOL, processor: "gemma3" }, { do_pan_and_scan: true }, "unsupported-model", /^do_pan_and_scan is true/],
  [SMOL, { max_image_size: { longest_edge: 384 } }, "corrupt-model", /^max_image_size.longest_edge is 384/],
])("a setting that would be passed over is refused by name: %#", (tower, settings, code, message) => {
  expect(() => imagesOf(tower, settings)).toThrow(
    expect.objectContaining({ code, message: expect.stringMatching(message) }),
  );
});

test("SmolVLM's tiles are announced as transformers announces them", () => {
  const textFor = (imageTokens: number): string =>
    imagesOf(SMOL, {}, imageTokens)
      .processor.layOut({ width: 1024, height: 768 })
      .texts.join("…")
      .replaceAll("<fake_token_around_image>", "|");
  expect(textFor(320)).toBe("|<row_1_col_1>…|<row_1_col_2>…\n|<row_2_col_1>…|<row_2_col_2>…\n\n|<global-img>…|");
  expect(textFor(64)).toBe("|<global-img>…|");
});

test("a file that comes again is not decoded again, and one that differs by a byte is", async () => {
  const images = imagesOf(QWEN);
  const changed = imageFile("rgb.jpg");
  changed[changed.length - 20] ^= 1;
  const tiles = [];
  for (const image of await images.open([imageFile("rgb.jpg"), changed, new Blob([imageFile("rgb.jpg")])])) {
    tiles.push(await image.tiles());
  }
  expect([tiles[1] === tiles[0], tiles[2] === tiles[0]]).toEqual([false, true]);
});
