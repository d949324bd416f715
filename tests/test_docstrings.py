"""The examples in the public docstrings run, and print what they show."""

import doctest
import inspect

import pytest
from matplotlib import pyplot as plt

import mlpath
from mlpath.report.effects import EffectsTable
from mlpath.report.summary import Summary
from mlpath.results.bootstrap import Bootstrap
from mlpath.results.groups import FactorResults

# In this order, their examples define the names that all the others use.
SHARED = (mlpath.PathResults, mlpath.GMEResults, Bootstrap)
METHODS = {
    member
    for owner in (mlpath.PathModel, *SHARED)
    for name, member in inspect.getmembers(owner, inspect.isroutine)
    if not name.startswith("_") and member.__module__.startswith("mlpath")
    # This one only refuses.
    if name != "t_test_pairwise"
}
PUBLIC = {
    each.__qualname__: each
    for each in (
        *SHARED,
        *METHODS,
        mlpath.PathModel,
        EffectsTable,
        FactorResults,
        Summary,
        mlpath.datasets.load_hsb,
    )
}


def run(documented, names):
    """Run a docstring's examples on a copy of `names`, and return that copy."""
    name, report = documented.__qualname__, []
    test = doctest.DocTestParser().get_doctest(documented.__doc__, names, name, None, None)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    failed, tried = runner.run(test, out=report.append, clear_globs=False)
    assert tried, f"{name} has no example"
    assert not failed, "".join(report)
    return test.globs


@pytest.fixture(scope="module")
def shared_names():
    names = {}
    for owner in SHARED:
        names = run(owner, names)
    return names


@pytest.mark.parametrize("name", sorted(PUBLIC))
def test_a_public_docstring_has_examples_that_run(name, shared_names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(PUBLIC[name], shared_names)
    plt.close("all")
