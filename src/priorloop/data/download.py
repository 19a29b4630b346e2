"""Checked, cached downloads."""

from pathlib import Path

from priorloop.errors import PriorloopError


def download(title: str, address: str, checksums: dict[str, str]) -> Path:
    """Fetch the named files from under `address`, unless the user's cache has them, and return their folder."""
    import pooch  # slow to import, and needed only here

    folder = Path(pooch.os_cache("priorloop")) / title.lower()
    store = pooch.create(folder, address, registry=checksums)
    try:
        for name in checksums:
            store.fetch(name)
    except (OSError, ValueError) as error:
        cause = "a checksum did not match" if type(error) is ValueError else type(error).__name__
        raise PriorloopError(
            f"{title} could not be downloaded ({cause}). Put {', '.join(checksums)} "
            f"from {address} in {folder}, or in any folder given as data.root=."
        ) from None
    return folder
