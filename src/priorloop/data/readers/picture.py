"""One picture, as a viewer would show it."""

import contextlib
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from priorloop.data.digest import digest
from priorloop.errors import PriorloopError

# Naming the formats keeps Pillow from those, such as EPS, that it hands to another program.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
PICTURE_NAME = re.compile(r"\.(a?png|jpe?g|jpe|jfif|bmp|dib|gif|tiff?|webp|p[bgpnf]m|avifs?)$", re.IGNORECASE)
MAX_PIXELS = 80_000_000

Picture = Path | Image.Image | NDArray[np.uint8]


def holds_pixels(dtype: object, shape: Sequence[int]) -> bool:
    """Whether an array of this type and shape can be one picture."""
    return dtype == np.uint8 and len(shape) > 1 and tuple(shape[2:]) in ((), (1,), (3,), (4,))


def size_of(picture: Picture) -> tuple[int, int]:
    """Its width and height."""
    return _upright(picture).size


def longest_side(picture: Picture) -> int:
    with _opened(picture) as image:
        return max(image.size)


def is_grey(picture: Picture) -> bool:
    with _opened(picture) as image:
        return Image.getmodebase(image.mode) == "L"


def checksum(picture: Picture) -> bytes:
    if isinstance(picture, Path):
        return bytes.fromhex(digest(picture))
    image = _flat(_upright(picture))
    return hashlib.sha256(f"{image.mode}{image.size}".encode() + image.tobytes()).digest()


def in_colour(picture: Picture, least_side: int) -> Image.Image:
    """As RGB. A large JPEG is decoded at a fraction of its size, down to `least_side`, which is far faster."""
    image = _flat(_upright(picture, least_side))
    return (image.point(lambda value: value + 0.5) if image.mode == "F" else image).convert("RGB")


def pixels(picture: Picture, shape: tuple[int, ...]) -> NDArray[np.uint8 | np.float32]:
    """Resized, from 0 to 255. Deeper images keep their fractions, since a dim one may lie wholly under 1."""
    image, size = _flat(_upright(picture)), (shape[1], shape[0])
    if image.mode == "F":
        grey = np.asarray(image.resize(size, reducing_gap=3))
        return np.broadcast_to(grey.reshape(*shape[:2], *[1] * len(shape[2:])), shape)
    return np.asarray(image.convert("RGB" if shape[2:] == (3,) else "L").resize(size, reducing_gap=3)).reshape(shape)


def _flat(image: Image.Image) -> Image.Image:
    """On white, in the mode L, RGB or F, from 0 to 255."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.nan_to_num(np.asarray(image, np.float32))
        whites = (1, 255, 2**16 - 1) if image.mode == "F" else (2**16 - 1, 2**31)
        white: Any = next((each for each in whites if values.max() <= each), values.max())
        return Image.fromarray(values * np.float32(255 / white))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _upright(picture: Picture, least_side: int | None = None) -> Image.Image:
    with _opened(picture) as image:
        if image is picture:  # the caller's own must stay as it is
            image = image.copy()
        elif least_side:
            image.draft(None, (least_side, least_side))
        image.load()
        with contextlib.suppress(Exception):  # damaged EXIF fails in many ways, and a viewer ignores it
            ImageOps.exif_transpose(image, in_place=True)
        return image


@contextlib.contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    name = picture if isinstance(picture, Path) else getattr(picture, "filename", "") or "x"
    try:
        with contextlib.ExitStack() as files:
            if isinstance(picture, Path):  # given a name, Pillow maps a TIFF into memory, and then turns it wrongly
                picture = files.enter_context(Image.open(files.enter_context(picture.open("rb")), formats=FORMATS))
            elif isinstance(picture, np.ndarray):
                picture = Image.fromarray(picture[:, :, 0] if picture.shape[2:] == (1,) else picture)
            if picture.width * picture.height > MAX_PIXELS:
                raise PriorloopError(f"{name}: the image is past the limit of {MAX_PIXELS:,} pixels.")
            yield picture
    except UnidentifiedImageError:
        raise PriorloopError(f"{name}: this is none of {', '.join(FORMATS)}. Convert it, or remove it.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise PriorloopError(f"{name}: the image cannot be read ({error}). Save it again, or remove it.") from None
