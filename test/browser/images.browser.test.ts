import sharp from "sharp";
import { describe, expect, onTestFinished, test } from "vitest";
import { hasChromium } from "../support/chromium.js";
import { differenceFromPillow, drawn, EXPECTED_IMAGES, imageFile } from "../support/pictures.js";
import { POLICY, useSite } from "./site.js";

describe.skipIf(!hasChromium)("images, in Chromium where there is one", { timeout: 600_000 }, () => {
  const site = useSite();

  async function open() {
    const page = await site.open(await site.serve({ headers: { "Content-Security-Policy": POLICY } }));
    onTestFinished(() => page.close());
    return page;
  }

  async function decoder() {
    const page = await open();
    return (file: Buffer) =>
      page.evaluate(async (bytes) => (await plumbline.images()).decodeImage(new Blob([bytes])), new Uint8Array(file));
  }

  test("each kind of file decodes as Pillow decodes it", async () => {
    const decode = await decoder();
    const differences: Record<string, number> = {};
    for (const name of Object.keys(EXPECTED_IMAGES.decoded)) {
      const difference = differenceFromPillow(name, await decode(imageFile(name)));
      if (difference > 0) differences[name] = difference;
    }
    expect(differences).toEqual({});
  });

  test("a picture that spans several blocks is put together", async () => {
    const decode = await decoder();
    for (const { data, width, height } of [drawn(2050, 3), drawn(3, 2050)]) {
      const file = await sharp(data, { raw: { width, height, channels: 3 } })
        .png()
        .toBuffer();
      expect(Buffer.compare((await decode(file)).data, data)).toBe(0);
    }
  });
});
