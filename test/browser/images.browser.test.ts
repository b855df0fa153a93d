import sharp from "sharp";
import { describe, expect, onTestFinished, test } from "vitest";
import { standInForHub } from "../../apps/docs/test/hub.js";
import { hasChromium } from "../support/chromium.js";
import { differenceFromPillow, drawn, EXPECTED_IMAGES, imageFile, visionCase } from "../support/pictures.js";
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
    // Chromium rounds down as it converts ink.
    expect(differences).toEqual({ "cmyk.jpg": 1 });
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

  test("a model in a worker answers a Blob and ImageData as transformers does", async () => {
    const { parts, greedy } = visionCase("gemma3_vision");
    const tokens = await (await open()).evaluate(
      async (texts) => {
        const folder = "./models/gemma3_vision";
        const model = await plumbline.loadModelInWorker(`${folder}/model.gguf`, {
          backend: "cpu",
          numerics: "exact",
          onNotice() {},
        });
        const [first, second] = await Promise.all(
          ["first", "second"].map(async (name) => (await fetch(`${folder}/${name}.png`)).blob()),
        );
        const bitmap = await createImageBitmap(second);
        const context = new OffscreenCanvas(bitmap.width, bitmap.height).getContext("2d");
        context.drawImage(bitmap, 0, 0);
        const images = [first, context.getImageData(0, 0, bitmap.width, bitmap.height)];
        const content = texts.map((text) => text ?? { type: "image", image: images.shift() });
        const found: number[] = [];
        for await (const { token } of model.chat([{ role: "user", content }], { maxTokens: 8 })) found.push(token);
        await model.dispose();
        return found;
      },
      parts.map((part) => (part.type === "text" ? part : undefined)),
    );
    expect(tokens).toEqual(greedy);
  });

  test("the guide's page answers a pasted image", async () => {
    const page = await site.open(await site.serve());
    await standInForHub(page.context());
    onTestFinished(() => page.close());
    await page.evaluate(
      async (bytes) => {
        await plumbline.readImageGuide();
        const clipboardData = new DataTransfer();
        clipboardData.items.add(new File([bytes], "photo.jpg"));
        document.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
      },
      new Uint8Array(imageFile("rgb.jpg")),
    );
    await expect.poll(() => page.locator("body").textContent(), { timeout: 120_000 }).toMatch(/\S/);
  });
});
