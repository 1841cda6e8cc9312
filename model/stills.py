"""Picture files, as a viewer shows them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo

from tinywatch.model.arrays import Picture
from tinywatch.model.errors import UsageError, last_line, show_path
from tinywatch.model.framing import WHOLE, Region
from tinywatch.model.layout import MAX_MEGAPIXELS, Size, past_the_limit

OUR_MARK = "Software", "tinywatch"
THUMBNAIL = Size(24, 24)
TURNED = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


class Still(NamedTuple):
    size: Size
    """Upright."""
    orientation: int
    thumbnail: bytes
    """Grey, to tell copies by."""


def probe_still(path: Path) -> Still:
    """Decodes the whole file, so that a damaged one is found before training starts."""
    with _opened(path) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        size = _upright_size(image)
        return Still(size, orientation, _upright(image, THUMBNAIL).convert("L").tobytes())


def save_drawing(image: Image.Image) -> bytes:
    """A PNG that is not taken for part of a data set, should it be put among its pictures."""
    about, file = PngInfo(), io.BytesIO()
    about.add_text(*OUR_MARK)
    image.save(file, "PNG", pnginfo=about)
    return file.getvalue()


def is_our_drawing(path: Path) -> bool:
    with _opened(path) as image:
        return OUR_MARK in image.info.items()


def read_still(
    path: Path | io.BytesIO, size: Size | None = None, region: Region = WHOLE
) -> Picture:
    """At its own size, unless one is given."""
    with _opened(path) as image:
        return np.array(_upright(image, size or _upright_size(image), region))


@contextmanager
def _opened(path: Path | io.BytesIO) -> Iterator[Image.Image]:
    try:
        # Pillow would hand some other formats to outside programs.
        formats = ["JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF"]
        with Image.open(path, formats=formats) as image:
            if problem := past_the_limit(*image.size):
                raise ValueError(f"it is {problem}")
            yield image
    except Exception as error:  # Pillow's decoders raise whatever they stumble over
        cause = "it is no picture, or it is damaged"
        if isinstance(error, Image.DecompressionBombError):
            cause = f"it is past the limit of {MAX_MEGAPIXELS} megapixels"
        elif isinstance(error, OSError | ValueError) and type(error) is not UnidentifiedImageError:
            cause = getattr(error, "strerror", None) or last_line(str(error))
        name = f" {show_path(path)}" if isinstance(path, Path) else ""
        raise UsageError(f"cannot read the picture{name}: {cause}") from None


def _upright_size(image: Image.Image) -> Size:
    turned = image.getexif().get(ExifTags.Base.Orientation) in TURNED
    return Size(*image.size[:: -1 if turned else 1])


def _upright(image: Image.Image, size: Size, region: Region = WHOLE) -> Image.Image:
    turned = image.getexif().get(ExifTags.Base.Orientation) in TURNED
    left, top, right, bottom = region
    width, height = round(size.width / (right - left)), round(size.height / (bottom - top))
    # A JPEG decodes at a fraction of its size.
    image.draft("RGB", (height, width) if turned else (width, height))
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    part = left * image.width, top * image.height, right * image.width, bottom * image.height
    return image.convert("RGB").resize(size, Image.Resampling.HAMMING, part)
