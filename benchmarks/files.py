"""Files in the page cache."""

import os
from pathlib import Path


def cache(path: Path) -> None:
    """Reads files anew from disk. How a file was written decides its pages' size, and so the cost of mapping it."""
    for own in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        with open(own, "rb", buffering=0) as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while file.read(1 << 24):
                pass
