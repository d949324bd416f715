"""Writing that leaves an existing file alone unless the new one is whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block succeeds."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write '{path}': there is no folder '{target.parent}'.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write '{path}': it is a folder.")
    # A rename ignores the protection of the file that it replaces.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(
            f"Cannot write '{path}': it is write-protected. Choose another name, or make it "
            "writable."
        )
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".mlpath-") as folder:
        scratch = Path(folder) / target.name
        yield scratch
        flush(scratch)
        if target.exists():
            shutil.copymode(target, scratch)
        os.replace(scratch, target)


def flush(path: Path) -> None:
    """Wait for a file to reach the disk. Network drives report a full one no sooner."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
