"""An image, or a folder of them. For training, each class has a subfolder."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from priorloop.data.readers.chunk import Chunk, Request, check_size, rows_per_chunk, tidy
from priorloop.errors import PriorloopError

# Naming the formats keeps Pillow from those, such as EPS, that it hands to another program.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
LONGEST_SIDE = 32
MAX_PIXELS = 80_000_000


def read_images(path: Path, request: Request) -> Iterator[Chunk]:
    root = path if path.is_dir() else path.parent
    files = sorted(_images_under(path)) if path.is_dir() else [path]
    if not files:
        raise PriorloopError(f"{path}: the folder holds no images ({', '.join(sorted(SUFFIXES))}).")
    names = [file.relative_to(root) for file in files]
    if request.labelled and (loose := [name for name in names if len(name.parts) == 1]):
        raise PriorloopError(f"{root / loose[0]}: put each training image in a subfolder named for its class.")
    folders = {name.parts[0].lower() for name in names}
    if request.labelled and "train" in folders and folders & {"test", "val", "valid", "validation"}:
        raise PriorloopError(f"{path}: its subfolders are splits, not classes. Give them as data.train and data.test.")
    shape = request.shape or _choose_shape(files)
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise PriorloopError(f"{path}: the model takes examples of shape {shape}, not images.")
    check_size(path, (len(files), *shape))
    step = rows_per_chunk(math.prod(shape))
    for start in range(0, len(files), step):
        block = names[start : start + step]
        yield Chunk(
            np.stack([_pixels(root / name, shape) for name in block]),
            labels=[tidy(name.parts[0]) for name in block] if request.labelled else None,
            files=[name.as_posix() for name in block],
        )


def _images_under(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if entry.is_dir():
            yield from _images_under(entry)
        elif entry.suffix.lower() in SUFFIXES:
            yield entry


def _choose_shape(files: Sequence[Path]) -> tuple[int, ...]:
    """The first image's proportions, at most LONGEST_SIDE long, in colour if any image is."""
    width, height = ImageOps.exif_transpose(_open(files[0])).size
    shrink = min(1, LONGEST_SIDE / max(width, height))
    size = max(1, round(height * shrink)), max(1, round(width * shrink))
    grey = all(Image.getmodebase(_open(file, decode=False).mode) == "L" for file in files)
    return size if grey else (*size, 3)


def _open(file: Path, decode: bool = True) -> Image.Image:
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise PriorloopError(f"{file}: the image is past the limit of {MAX_PIXELS:,} pixels.")
            if decode:
                image.load()
            return image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise PriorloopError(f"{file}: the image cannot be read ({error}).") from None


def _pixels(file: Path, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    image = ImageOps.exif_transpose(_open(file))
    if image.mode == "F":
        raise PriorloopError(f"{file}: floating-point images have no fixed range. Save them as .npz.")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if shape[2:] == (3,) else "L").resize((shape[1], shape[0]), reducing_gap=3)
    return np.asarray(image).reshape(shape)
