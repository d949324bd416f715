"""The saved file: a ZIP archive of `record.json` and one NumPy file per array."""

import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, Any

import numpy as np

from mlpath.errors import DataError
from mlpath.files import replacing
from mlpath.storage import version_1
from mlpath.storage.values import MARK, NotPlain, Record, Writer, read
from mlpath.storage.version_1_pickle import read_pickle

Source = str | os.PathLike[str] | IO[bytes]

FORMAT = "mlpath result"
VERSION = 2
# By version, what turns its record into the next version's.
MIGRATIONS: dict[int, Callable[[Record], Record]] = {1: version_1.migrate}


def write_record(record: Record, target: Source) -> None:
    writer = Writer()
    try:
        content = {"format": FORMAT, "version": VERSION, "record": writer.write(record)}
    except NotPlain as kind:
        raise DataError(
            f"A label, or a transform's state, is of type {kind}, which a saved result cannot "
            "hold. Convert it to numbers or text, or use pickle."
        ) from None

    def fill(file: Any) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("record.json", json.dumps(content), zipfile.ZIP_DEFLATED)
            for name, array in writer.arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)

    if isinstance(target, str | os.PathLike):
        with replacing(target) as scratch:
            fill(scratch)
    else:
        fill(target)


def read_record(source: Source) -> Record:
    """A file's record, migrated to this version."""
    with (
        open(os.path.expanduser(source), "rb")
        if isinstance(source, str | os.PathLike)
        else nullcontext(source) as file,
        # zipfile, its decompressors and NumPy signal damage through many kinds of exception.
        refusing_damage(source, Exception),
    ):
        start = file.tell()
        if zipfile.is_zipfile(file):
            version, record = _read_archive(file)
        else:
            file.seek(start)
            version, record = 1, read_pickle(file)
        if version <= VERSION:
            for older in range(version, VERSION):
                record = MIGRATIONS[older](record)
            return record
    raise DataError(
        f"'{source}' has format version {version}, and this mlpath reads up to {VERSION}. "
        "Upgrade it."
    )


def _read_archive(file: IO[bytes]) -> tuple[int, Record]:
    """The version, and the record unless that version is a later one."""
    with zipfile.ZipFile(file) as archive:
        content = json.loads(archive.read("record.json"))
        version = {FORMAT: content["version"]}[content["format"]]
        if version > VERSION:
            return version, Record()
        # Reading a member whole verifies its checksum.
        arrays = {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
            if name.endswith(".npy")
        }
    # In version 1 every JSON object names a kind, without a mark.
    return version, read(content["record"], arrays, MARK if version > 1 else "")


@contextmanager
def refusing_damage(source: Source, *signs: type[Exception]) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except ModuleNotFoundError as error:
        raise DataError(f"Opening '{source}' needs {error.name}. Install it.") from error
    except NotPlain as kind:
        raise DataError(
            f"'{source}' is a pickle with a label of type {kind}, which only the release that "
            "saved it can open. Convert the labels to numbers or text, and fit the model again."
        ) from None
    except signs as error:
        raise DataError(
            f"'{source}' is not a whole file from save(): it is damaged, or of another kind. "
            "Open another copy, or fit and save the model again."
        ) from error
