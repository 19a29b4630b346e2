"""An image, or a folder of them. For training, each class has a subfolder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from priorloop.data.readers.chunk import Chunk, Request, of_pictures, tidy
from priorloop.data.readers.picture import FORMATS
from priorloop.errors import PriorloopError

NOT_PICTURES = {".txt", ".md", ".csv", ".json", ".xml", ".xmp", ".yaml", ".yml", ".db", ".ini", ".aae", ".log", ".zip"}
"""Any other file is tried as a picture, so that one in a format that cannot be read is never passed over."""
CHUNK_PICTURES = 1024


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
    others = [name.as_posix() for name in passed_over]
    for start in range(0, len(files), CHUNK_PICTURES):
        block = names[start : start + CHUNK_PICTURES]
        yield Chunk(
            path,
            of_pictures(files[start : start + CHUNK_PICTURES]),
            labels=[tidy(name.parts[0]) for name in block] if request.labelled else None,
            rows=range(start + 1, start + 1 + len(block)),
            files=[name.as_posix() for name in block],
            passed_over=others,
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
