"""Writes images/: files as Pillow saves them, and what transformers makes of them and of pictures of many sizes.

Needs transformers 5.27, torchvision 0.28 and Pillow 12.
"""
import base64, hashlib, json, pathlib

import numpy as np
import transformers
from PIL import Image, ImageCms, ImageOps
from transformers.image_transforms import convert_to_rgb

OUT = pathlib.Path(__file__).parent / "images"


def drawn(width, height, channels=3):
    """Gradients with sharp edges. test/support/pictures.ts draws the same."""
    y, x, channel = np.indices((height, width, channels))
    return ((x * (7 + 4 * channel) + y * (13 - 3 * channel) + (x // 5 + y // 3) % 2 * 90) % 256).astype(np.uint8)


def turned(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return {"exif": exif}


def files():
    rgb, rgba = Image.fromarray(drawn(19, 13)), Image.fromarray(drawn(19, 13, 4))
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = profile[blue], profile[red]
    frames = {"save_all": True, "append_images": [rgb.rotate(180)]}
    yield from [
        ("rgb.png", rgb, {}),
        ("alpha.png", rgba, {}),
        ("grey.png", rgb.convert("L"), {}),
        ("grey-alpha.png", rgba.convert("LA"), {}),
        ("one-bit.png", rgb.convert("1"), {}),
        ("palette.png", rgb.quantize(16), {"transparency": 3}),
        ("16-bit.png", Image.fromarray(drawn(19, 13, 1)[..., 0].astype(np.uint16) * 257), {}),
        ("thin.png", Image.fromarray(drawn(1, 40)), {}),
        ("animated.png", rgb, frames),
        ("profile.png", rgb, {"icc_profile": bytes(profile)}),
        ("turned.png", rgb, turned(6)),
        ("rgb.jpg", rgb, {}),
        ("grey.jpg", rgb.convert("L"), {}),
        ("progressive.jpg", rgb, {"progressive": True, "subsampling": 0}),
        ("cmyk.jpg", Image.frombytes("CMYK", rgba.size, rgba.tobytes()), {}),
        ("profile.jpg", rgb, {"icc_profile": bytes(profile)}),
        ("two-pictures.jpg", rgb, {"format": "MPO", **frames}),
        ("lossy.webp", rgb, {}),
        ("lossless.webp", rgba, {"lossless": True}),
        ("animated.webp", rgb, {"lossless": True, **frames}),
        ("turned.webp", rgb, {"lossless": True, **turned(8)}),
        ("alpha.gif", rgb.quantize(16), {"transparency": 3}),
        ("animated.gif", rgb, frames),
    ]
    for orientation in range(2, 9):
        yield f"turned-{orientation}.jpg", rgb, turned(orientation)


def decoded(name):
    image = ImageOps.exif_transpose(Image.open(OUT / name))
    if image.mode == "I;16":
        # Pillow would clip each value at 255, which leaves a white picture.
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    return {"width": image.width, "height": image.height, "rgb": base64.b64encode(convert_to_rgb(image, True).tobytes()).decode()}


def qwen(out, settings):
    _, down, across = out.image_grid_thw[0].tolist()
    patch = settings["patch_size"]
    values = out.pixel_values.reshape(down // 2, across // 2, 2, 2, 3, 2, patch, patch)[:, :, :, :, :, 0]
    return [values.permute(0, 2, 5, 1, 3, 6, 4).reshape(down * patch, across * patch, 3)]


def gemma4(out, settings):
    across, down = (out.image_position_ids[0].max(0).values + 1).tolist()
    patch = settings["patch_size"]
    values = out.pixel_values[0, : across * down].reshape(down, across, patch, patch, 3)
    return [values.permute(0, 2, 1, 3, 4).reshape(down * patch, across * patch, 3)]


def planes(out, _settings):
    return [tile.permute(1, 2, 0) for tile in out.pixel_values.flatten(0, -4)]


TILES = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 32}}
PROCESSORS = [
    ("Qwen2VL", qwen, {"processor": "qwen", "tokenPixels": 16}, {"patch_size": 8, "merge_size": 2, "size": {"shortest_edge": 2048, "longest_edge": 16384}}),
    ("Gemma4", gemma4, {"processor": "gemma4", "tokenPixels": 12}, {"patch_size": 4, "max_soft_tokens": 70}),
    ("Gemma3", planes, {"processor": "gemma3", "tokenPixels": 16, "tilePixels": 48}, {"size": {"height": 48, "width": 48}}),
    ("Idefics3", planes, {"processor": "idefics3", "tokenPixels": 16, "tilePixels": 32}, TILES),
    ("SmolVLM", planes, {"processor": "idefics3", "tokenPixels": 16, "tilePixels": 32}, {**TILES, "do_image_splitting": False}),
]
SIZES = [(1, 1), (1, 150), (40, 56), (72, 88), (97, 61), (333, 250), (600, 7)]


def processed(sizes=SIZES, processors=PROCESSORS):
    for name, tiles_of, tower, settings in processors:
        processor = getattr(transformers, f"{name}ImageProcessor")(**json.loads(json.dumps(settings)))
        cases = []
        for width, height in sizes:
            tiles = tiles_of(processor(images=[Image.fromarray(drawn(width, height))], return_tensors="pt"), settings)
            values = b"".join(tile.contiguous().numpy().tobytes() for tile in tiles)
            shape = f"{len(tiles)} of {tiles[0].shape[1]}x{tiles[0].shape[0]}"
            cases.append([width, height, shape, hashlib.sha256(values).hexdigest()[:16]])
        yield {"tower": tower, "settings": {"image_processor_type": f"{name}ImageProcessor", **settings}, "cases": cases}


if __name__ == "__main__":
    OUT.mkdir(exist_ok=True)
    names = []
    for name, image, options in files():
        image.save(OUT / name, **options)
        names.append(name)
    expected = {"decoded": {name: decoded(name) for name in names}, "processed": list(processed())}
    (OUT / "expected.json").write_text(json.dumps(expected) + "\n")
