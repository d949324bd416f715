"""A progress bar that stays silent unless the work turns out to be long."""

import time
from types import TracebackType
from typing import Any

_SILENT_SECONDS = 2.0


class Progress:
    """Counts steps of some work; use it as a context manager and call `step` after each.

    tqdm's own `delay` would not serve: making a bar flushes both output streams, even if it is
    never shown, and a bootstrap starts a fit for every replicate.
    """

    def __init__(self, work: str, total: int | None = None) -> None:
        self._work, self._total = work, total
        self._started, self._done = time.monotonic(), 0
        self._bar: Any = None

    def step(self) -> None:
        self._done += 1
        if self._bar is not None:
            self._bar.update()
        elif time.monotonic() - self._started > _SILENT_SECONDS:
            # The plain bar also works in notebooks, and needs no widgets.
            from tqdm import tqdm

            self._bar = tqdm(desc=self._work, total=self._total, initial=self._done, leave=False)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar is not None:
            self._bar.close()
