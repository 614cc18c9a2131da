"""Progress bars."""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

Report: TypeAlias = Callable[[str, int, int, str], object]
Progress: TypeAlias = bool | Report | None

# A job that ends sooner shows no bar.
DELAY_SECONDS = 0.5
LAYOUT = "{desc} {bar} {percentage:3.0f}% {remaining} left{postfix}"


class Bar:
    """One bar for each stage in turn."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.stage: tuple[str, int] | None = None
        self.bar: Any = None

    def __call__(self, stage: str, done: int, total: int, status: str) -> None:
        if time.monotonic() - self.started < DELAY_SECONDS:
            return
        if self.stage != (stage, total):
            with warnings.catch_warnings(action="ignore"):
                # A notebook with no widgets gets a bar of text, and needs no warning of that.
                from tqdm.auto import tqdm
            self.close()
            self.stage = stage, total
            layout = LAYOUT if total else "{desc} {n} {elapsed}{postfix}"
            self.bar = tqdm(desc=stage, total=total or None, initial=done, leave=False, bar_format=layout)
        self.bar.set_postfix_str(status, refresh=False)
        self.bar.update((min(done, total) if total else done) - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


@contextmanager
def reporting(progress: Progress) -> Iterator[Report | None]:
    """Where a job's progress goes. Left to itself, it is shown on a terminal and in a notebook."""
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not isinstance(progress, bool):
        yield progress
        return
    bar = Bar()
    try:
        yield bar if progress else None
    finally:
        bar.close()
