"""Writes one picture in the formats of crates/cssr-vision/tests/image_formats.rs, with other encoders.

Requires pillow, pillow-heif and tifffile. Run it from the repository root.
"""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import tifffile
from PIL import Image, ImageCms

DIRECTORY = Path("crates/cssr-vision/tests/fixtures/formats")
ORIENTATION_TAG = 0x0112
ROTATE_CLOCKWISE = 6


def generate_picture() -> Image.Image:
    """Smooth gradients that no rotation or mirroring maps onto themselves."""
    y, x = np.indices((32, 48))
    return Image.fromarray(np.stack([5 * x, 8 * y, 200 - 2 * x - 3 * y], -1).astype(np.uint8))


def write_png_with_trailing_exif(image: Image.Image, exif: Image.Exif, path: Path) -> None:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    content = exif.tobytes().removeprefix(b"Exif\0\0")
    chunk = struct.pack(">I", len(content)) + b"eXIf" + content + struct.pack(">I", zlib.crc32(b"eXIf" + content))
    path.write_bytes(buffer.getvalue()[:-12] + chunk + buffer.getvalue()[-12:])


def create_swapped_profile() -> bytes:
    """sRGB with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")


def main() -> None:
    pillow_heif.register_heif_opener()
    for name in ["color", "gray"]:
        (DIRECTORY / name).mkdir(parents=True, exist_ok=True)
    picture = generate_picture()
    picture.save(DIRECTORY / "color.png")
    color = DIRECTORY / "color"
    picture.save(color / "plain.heic", quality=90)
    picture.save(color / "plain.avif", quality=90)
    picture.save(color / "progressive.jpg", quality=95, progressive=True)
    picture.convert("CMYK").save(color / "cmyk.jpg", quality=95)
    picture.quantize(256).save(color / "palette.tif", compression="tiff_lzw")
    picture.convert("YCbCr").save(color / "ycbcr.tif")
    picture.save(color / "jpeg.tif", compression="jpeg", quality=95)
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = ROTATE_CLOCKWISE
    sideways = picture.transpose(Image.Transpose.ROTATE_90)
    sideways.save(color / "rotated.heic", quality=90, exif=exif.tobytes())
    sideways.save(color / "rotated.avif", quality=90, exif=exif.tobytes())
    write_png_with_trailing_exif(sideways, exif, color / "trailing_exif.png")
    swapped = Image.fromarray(np.asarray(picture)[..., ::-1])
    for extension in ["png", "jpg", "webp", "avif"]:
        swapped.save(color / f"profile.{extension}", icc_profile=create_swapped_profile(), quality=95)
    swapped.save(color / "profile.tif", icc_profile=create_swapped_profile())

    y, x = np.indices((32, 48))
    ramp = (x + 2 * y) / (47 + 2 * 31)
    gray_picture = Image.fromarray((255 * ramp).round().astype(np.uint8))
    gray_picture.save(DIRECTORY / "gray.png")
    gray = DIRECTORY / "gray"
    gray_picture.convert("LA").save(gray / "alpha.tif")
    Image.fromarray((4095 * ramp).astype(np.uint16)).save(gray / "12_bit.png")
    tifffile.imwrite(gray / "thermal.tif", (29_000 + 900 * ramp).astype(np.uint16), compression="zlib")
    tifffile.imwrite(gray / "signed.tif", (2000 * ramp - 1000).astype(np.int16), compression="zlib")
    tifffile.imwrite(gray / "unit_float.tif", ramp.astype(np.float32), compression="zlib")
    tifffile.imwrite(gray / "celsius.tif", (18 + 20 * ramp).astype(np.float32), compression="zlib")


if __name__ == "__main__":
    main()
