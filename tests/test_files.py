"""Full disks, protected files and damaged ones, and saved maximum entropy fits."""

import contextlib
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

from mlpath import DataError, GMEResults, PathResults
from mlpath.report.latex import escape
from tests.samples import build, mediation_data

DATA = mediation_data().assign(name="unused text")
SUFFIXES = [".sav", ".dta", ".sas", ".syc", ".txt", ".csv", ".mlpath"]


@pytest.fixture(scope="module")
def result():
    return build(DATA, "y ~ x").fit()


def write(result, path):
    if path.suffix == ".mlpath":
        result.save(path)
    else:
        result.write_residuals(level1=path, keep="name")


@contextlib.contextmanager
def room_for(size):
    """Make writes past `size` bytes fail. Python ignores the signal that comes with that."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_leaves_the_old_file(result, tmp_path, suffix):
    path = tmp_path / f"old{suffix}"
    write(result, path)
    old = path.read_bytes()
    for room in (*range(0, len(old), len(old) // 7), *(len(old) - n for n in (1, 8, 13, 64))):
        with pytest.raises(OSError), room_for(room):
            write(result, path)
        assert path.read_bytes() == old
        assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_protected_file_stays(result, tmp_path, suffix):
    path = tmp_path / f"old{suffix}"
    path.write_text("kept")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="write-protected"):
        write(result, path)
    assert path.read_text() == "kept"
    path.chmod(0o644)
    write(result, path)
    assert path.stat().st_size > 1000


def saved(result):
    file = io.BytesIO()
    result.save(file)
    return file.getvalue()


def test_a_changed_byte_is_refused_or_harmless(result):
    whole, refusals = saved(result), 0
    for place in (*range(60), *range(60, len(whole), 97)):
        damaged = bytearray(whole)
        damaged[place] ^= 0x55
        try:
            loaded = PathResults.load(io.BytesIO(damaged))
        except DataError as error:
            assert "not a whole file" in str(error)
            refusals += 1
        else:
            pd.testing.assert_frame_equal(loaded.resid, result.resid)
    assert refusals > len(whole) / 200


@pytest.mark.parametrize("lost", ["0.npy", "estimates", "version"])
def test_a_file_that_lacks_a_part(result, lost):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved(result))) as old, zipfile.ZipFile(file, "w") as new:
        for name in set(old.namelist()) - {lost}:
            new.writestr(name, old.read(name).replace(json.dumps(lost).encode(), b'"other"'))
    with pytest.raises(DataError, match="not a whole file"):
        PathResults.load(file)


def test_an_absent_file_is_not_called_damaged(tmp_path):
    with pytest.raises(FileNotFoundError):
        PathResults.load(tmp_path / "absent")


@pytest.mark.parametrize("remove_data", [False, True])
def test_a_maximum_entropy_fit_is_saved(tmp_path, remove_data):
    live = build(DATA, between="x -> m ~ w", center="group").fit_gme()
    errors, path = live.probabilities("errors"), tmp_path / "gme"
    live.save(path, remove_data=remove_data)
    loaded = GMEResults.load(path)
    assert str(loaded.summary()) == str(live.summary())
    for read in (lambda r: r.predict(DATA), lambda r: r.group_params, GMEResults.probabilities):
        pd.testing.assert_frame_equal(read(loaded), read(live))
    pd.testing.assert_frame_equal(live.probabilities("errors"), errors)
    with np.load(path) as archive:
        assert b"unused text" not in archive["record.json"]
        assert any(len(DATA) in np.shape(archive[name]) for name in archive) != remove_data
    if not remove_data:
        pd.testing.assert_frame_equal(loaded.probabilities("errors"), errors)


def test_latex_builds_the_letters_that_pdflatex_lacks():
    assert escape("é ỹ ĩ ạ") == r"é \~{y} \~{\i} \d{a}"
