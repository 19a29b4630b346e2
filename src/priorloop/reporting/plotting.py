"""The look that all figures share. They are drawn without pyplot, so no window or global state is involved."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure

from priorloop.errors import some_of

SIGNATURE = "priorloop, with Matplotlib"
_STYLE = {
    "text.parse_math": False,  # users' labels stay text
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


@contextlib.contextmanager
def house_style(font_size: int = 9) -> Iterator[None]:
    with mpl.rc_context(_STYLE | {"font.size": font_size}):  # type: ignore[arg-type]
        yield


def legible(labels: Sequence[str], longest: int) -> tuple[list[str], list[str]]:
    """Labels for a figure, and font families that have their letters. Without such a font, they are numbered."""
    texts = [some_of([label], longest=longest) for label in labels]
    families, needed = list[str](), set(map(ord, "".join(texts)))
    usual = font_manager.FontEntry(str(font_manager.findfont("DejaVu Sans")), name="DejaVu Sans")
    for font in [usual, *font_manager.fontManager.ttflist]:
        if needed and not font.name.startswith("Last Resort") and Path(font.fname).exists():
            found = needed & font_manager.get_font(font.fname).get_charmap().keys()
            families, needed = families + [font.name] * bool(found), needed - found
    return ([f"#{number + 1}" for number in range(len(texts))], [usual.name]) if needed else (texts, families)


def is_ours(path: Path) -> bool:
    """Whether priorloop drew this figure, and so may replace it."""
    content = path.read_bytes()
    # A PNG names its maker at the start. A PDF names its own after those of any figures that it holds.
    return SIGNATURE.encode() in (content.rpartition(b"/Creator")[2] if content.startswith(b"%PDF") else content)[:200]


def pdf(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="pdf", metadata={"Creator": SIGNATURE, "CreationDate": None})
    return buffer.getvalue()


def png(figure: Figure, dpi: int = 100) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": SIGNATURE}, dpi=dpi, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()
