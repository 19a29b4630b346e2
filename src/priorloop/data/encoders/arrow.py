"""Arrow's texts, as the parsers of numbers and dates need them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def groups(texts: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Each named group's text, which is empty where there is no match."""
    found = pc.extract_regex(texts, pattern)
    return {field.name: pc.struct_field(found, field.name).fill_null("") for field in found.type}


def floats(texts: pa.Array) -> NDArray[np.float64]:
    """An empty text is NaN."""
    return np.asarray(pc.if_else(pc.equal(texts, ""), None, texts).cast(pa.float64()))
