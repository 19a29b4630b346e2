"""An image, or a folder of them. For training, each class has a subfolder."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from priorloop.data.readers.chunk import Chunk, Request, check_size, rows_per_chunk, tidy
from priorloop.errors import PriorloopError

# Naming the formats keeps Pillow from those, such as EPS, that it hands to another program.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS}
NOT_PICTURES = {".txt", ".md", ".csv", ".json", ".xml", ".xmp", ".yaml", ".yml", ".db", ".ini", ".aae", ".log", ".zip"}
"""Any other file is tried as a picture, so that one in a format that cannot be read is never passed over."""
LONGEST_SIDE = 32
MAX_PIXELS = 80_000_000


def read_images(path: Path, request: Request) -> Iterator[Chunk]:
    root = path if path.is_dir() else path.parent
    found = sorted(_files_under(path)) if path.is_dir() else [path]
    files = [file for file in found if _is_picture(file, root)]
    if not files:
        raise PriorloopError(f"{path}: the folder holds no images ({', '.join(FORMATS)}).")
    names = [file.relative_to(root) for file in files]
    passed_over = [file.relative_to(root) for file in sorted(set(found) - set(files))]
    if request.labelled:
        _check_class_folders(root, names, passed_over)
    shape = request.shape or _choose_shape(files)
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise PriorloopError(f"{path}: the model takes rows of a table or an array, not images.")
    check_size(path, (len(files), *shape))
    step = rows_per_chunk(math.prod(shape))
    for start in range(0, len(files), step):
        block = names[start : start + step]
        yield Chunk(
            path,
            np.stack([_pixels(root / name, shape) for name in block]),
            labels=[tidy(name.parts[0]) for name in block] if request.labelled else None,
            rows=range(start + 1, start + 1 + len(block)),
            files=[name.as_posix() for name in block],
            passed_over=[name.as_posix() for name in passed_over],
        )


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if not entry.name.startswith((".", "__MACOSX")):
            yield from _files_under(entry) if entry.is_dir() else [entry]


def _is_picture(file: Path, root: Path) -> bool:
    beside_the_classes = file.parent == root and not file.suffix  # such as LICENSE
    return file.suffix.lower() not in NOT_PICTURES and not beside_the_classes


def _check_class_folders(root: Path, names: Sequence[Path], passed_over: Sequence[Path]) -> None:
    if loose := [name for name in names if len(name.parts) == 1]:
        raise PriorloopError(f"{root / loose[0]}: put each training image in a subfolder named for its class.")
    folders = {name.parts[0].lower() for name in names}
    if "train" in folders and folders & {"test", "val", "valid", "validation"}:
        raise PriorloopError(f"{root}: its subfolders are splits, not classes. Give them as data.train and data.test.")
    if empty := [name for name in passed_over if len(name.parts) > 1 and name.parts[0].lower() not in folders]:
        raise PriorloopError(f"{root / empty[0].parts[0]}: this class has files, and no image. Add some, or remove it.")


def _choose_shape(files: Sequence[Path]) -> tuple[int, ...]:
    """The first image's proportions, at most LONGEST_SIDE long, in colour if any image is."""
    width, height = _upright(files[0]).size
    shrink = min(1, LONGEST_SIDE / max(width, height))
    size = max(1, round(height * shrink)), max(1, round(width * shrink))
    return size if all(map(_is_grey, files)) else (*size, 3)


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps a TIFF into memory, and then turns it wrongly.
        with file.open("rb") as stream, Image.open(stream, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise PriorloopError(f"{file}: the image is past the limit of {MAX_PIXELS:,} pixels.")
            yield image
    except UnidentifiedImageError:
        raise PriorloopError(f"{file}: this is none of {', '.join(FORMATS)}. Convert it, or remove it.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise PriorloopError(f"{file}: the image cannot be read ({error}). Save it again, or remove it.") from None


def _is_grey(file: Path) -> bool:
    with _opened(file) as image:
        return Image.getmodebase(image.mode) == "L"


def _upright(file: Path) -> Image.Image:
    with _opened(file) as image:
        image.load()
        with contextlib.suppress(Exception):  # damaged EXIF fails in many ways, and a viewer ignores it
            ImageOps.exif_transpose(image, in_place=True)
        return image


def _pixels(file: Path, shape: tuple[int, ...]) -> NDArray[np.uint8 | np.float32]:
    """From 0 to 255. Deeper images keep their fractions, since a dim one may lie wholly under 1."""
    image, size = _upright(file), (shape[1], shape[0])
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.nan_to_num(np.asarray(image, np.float32))
        whites = (1, 255, 2**16 - 1) if image.mode == "F" else (2**16 - 1, 2**31)
        white = next((each for each in whites if values.max() <= each), values.max())
        grey = np.asarray(Image.fromarray(values * np.float32(255 / white)).resize(size, reducing_gap=3))
        return np.broadcast_to(grey.reshape(*shape[:2], *[1] * len(shape[2:])), shape)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "L" else image.convert("RGB")
    return np.asarray(image.convert("RGB" if shape[2:] == (3,) else "L").resize(size, reducing_gap=3)).reshape(shape)
