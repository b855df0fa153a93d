import { crc32 } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { decodeImage as decode } from "../../../../test/browser/decode-image.js";
import { differenceFromPillow, drawn, EXPECTED_IMAGES, imageFile } from "../../../../test/support/pictures.js";
import type { ImageInput } from "../../src/images/image.js";
import { openPicture } from "../../src/images/picture.js";

const open = (image: unknown) => openPicture(image as ImageInput, "The image");
const NAMES = Object.keys(EXPECTED_IMAGES.decoded);

function refusal(message: RegExp): object {
  return { code: "bad-image", message: expect.stringMatching(message) };
}

test("each kind of file decodes to the bytes that Pillow gives", async () => {
  const found: Record<string, unknown> = {};
  for (const name of NAMES) {
    const { width, height } = await open(imageFile(name));
    found[name] = { width, height, difference: differenceFromPillow(name, await decode(imageFile(name))) };
  }
  const expected = NAMES.map((name) => [name, { ...EXPECTED_IMAGES.decoded[name], rgb: undefined, difference: 0 }]);
  expect(found).toEqual(Object.fromEntries(expected));
});

test("bytes in any holder, and pixels, give the same picture and are left as they were", async () => {
  const file = imageFile("alpha.png");
  const within = new Uint8Array([0, 0, 0, ...file]).subarray(3);
  const pixels = { ...drawn(19, 13, 4), data: Uint8ClampedArray.from(drawn(19, 13, 4).data) };
  for (const image of [within, within.slice().buffer, new Blob([file]), new File([file], "a.jpg"), pixels]) {
    expect(differenceFromPillow("alpha.png", await decode(image))).toBe(0);
  }
  expect([...pixels.data]).toEqual([...drawn(19, 13, 4).data]);
  expect(differenceFromPillow("rgb.png", await decode(drawn(19, 13)))).toBe(0);
});

describe("the header alone refuses", () => {
  test.each(["rgb.png", "progressive.jpg", "turned-6.jpg", "lossy.webp", "turned.webp", "alpha.gif"])(
    "%s, wherever it is cut off",
    async (name) => {
      const file = imageFile(name);
      // A GIF may lack its last byte.
      for (let length = 12; length < file.length - Number(name.endsWith(".gif")); length += length < 40 ? 1 : 7) {
        await expect(open(file.subarray(0, length)), `${length}`).rejects.toMatchObject(refusal(/cut off after/));
      }
    },
  );

  test("more pixels than the limit, before it finds that they are not there", async () => {
    const png = imageFile("rgb.png");
    png.writeUint32BE(20_000, 16);
    png.writeUint32BE(6001, 20);
    await expect(open(png.subarray(0, 40))).rejects.toMatchObject(
      refusal(/20000 by 6001 pixels; the limit is 120 mega/),
    );
    // The canvas is small, and its first frame is not.
    const gif = imageFile("alpha.gif");
    gif.fill(0xff, gif.indexOf("\x2c\0\0\0\0") + 5, gif.indexOf("\x2c\0\0\0\0") + 9);
    await expect(open(gif)).rejects.toMatchObject(refusal(/65535 by 65535/));
  });

  test.each([
    [Buffer.from("\0\0\0\x18ftypheic"), /in the HEIC format; expected PNG, JPEG, WebP or GIF/],
    [Buffer.from('<?xml version="1.0"?><svg/>'), /in the SVG format/],
    [Buffer.from("Hello"), /in no known format/],
    [new Blob([]), /is empty/],
    ["photo.png", /is the text "photo.png".*pass its bytes/],
    [null, /of another type/],
    [{ width: 2, height: 2, data: new Float32Array(12) }, /of another type/],
    [{ width: 2, height: 2, data: new Uint8Array(13) }, /13 bytes for 2 by 2/],
    [{ width: 0, height: 2, data: new Uint8Array(0) }, /0 by 2 pixels/],
  ])("%s", (image, message) => expect(open(image)).rejects.toMatchObject(refusal(message)));
});

test("a whole file with damaged pixels is refused when it is decoded, and the next one is not", async () => {
  const png = imageFile("rgb.png");
  const start = png.indexOf("IDAT");
  const end = start + 4 + png.readUint32BE(start - 4);
  png.fill(0xff, start + 8, end).writeUint32BE(crc32(png.subarray(start, end)), end);
  await expect(decode(png)).rejects.toMatchObject(refusal(/damaged PNG/));
  expect(differenceFromPillow("rgb.png", await decode(imageFile("rgb.png")))).toBe(0);
});

test("a file with any bytes changed is opened or refused, and nothing else", async () => {
  const changes = fc.array(fc.tuple(fc.nat(120), fc.constantFrom(0, 1, 0x7f, 0xff)), { maxLength: 4 });
  const property = fc.asyncProperty(fc.constantFrom(...NAMES), changes, async (name, each) => {
    const file = imageFile(name);
    for (const [at, byte] of each) file[at] = byte;
    await open(file).catch((error) => expect(error.code).toBe("bad-image"));
  });
  await fc.assert(property, { numRuns: 300 });
});
