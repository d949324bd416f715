"""Every kind of model against every public call: each gives an answer or a refusal from the table.

The calls, and the choices that their docstrings list, are found by introspection, so a new one
joins by itself. Only a required argument with a new name needs a line in `arguments_of`.
"""

import inspect
import io
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse

import mlpath
from mlpath.inference.fit_test import FitTest
from mlpath.report.summary import Summary
from mlpath.results.bootstrap import Bootstrap
from mlpath.specification import needs
from mlpath.specification.needs import Need
from tests import limits_page
from tests.kinds import AMONG_GROUPS, BINARY, DATA, KINDS, NESTED, mediation
from tests.samples import build

OPERATIONS = [operation for listed in needs.TABLE.values() for operation in listed]
REMOVED = (Need.ROWS, Need.MOMENTS)
# The calls that the table limits. Each must be refused exactly where the table says.
LIMITED = {
    "fit(reml=True)": needs.REML,
    "fit(method='igls')": needs.IGLS,
    "fit(method='em')": needs.EM,
    "fit(ddf='kenward-roger')": needs.KENWARD_ROGER,
    "fit(cov_type='CR0')": needs.SANDWICH,
    "fit(cov_type='CR2')": needs.SANDWICH,
    "fit_gme": needs.MAXIMUM_ENTROPY,
    "ols_params": needs.OWN_REGRESSIONS,
    "compare_pooling": needs.POOLING,
    "plot_shrinkage": needs.POOLING,
    "homogeneity_test": needs.HOMOGENEITY,
    "odds_ratios": needs.ODDS_RATIOS,
    "transition_matrix": needs.TRANSITIONS,
    "bootstrap()": needs.GROUP_BOOTSTRAP,
    "plot_groups": needs.CATERPILLARS,
    "plot_mahalanobis": needs.DISTANCES,
}
# This one depends on the routes too.
SOMETIMES = {"group_effects": needs.SIMULATED_GROUP_EFFECTS}
# Those that make a kind or a state, that serve no model, or that are statsmodels' own plumbing.
NOT_CELLS = {"from_formula", "load", "save", "remove_data", "t_test_pairwise", "model_class"}
NOT_CELLS |= {"initialize", "normalized_cov_params"}
# Values to try that no docstring lists.
MORE_OPTIONS = {"fit": {"reml": [True, False], "maxiter": [500], "quadrature": [1, 3]}}
# A coefficient that a constraint fixes has no test.
HELD = "held->y"
# By call, the columns or entries that the manual says may be missing or infinite.
MAY_BE_MISSING = {
    "fit": "^df$",
    "compare_pooling": "within|unpooled|two_stage",
    "variance_tests": "pvalue_chi2|df_denom",
}
# The same for one kind. Counts and known variances have no intraclass correlation; a group that
# lacks a level or an arm has no least squares fit; a moderated effect has no `sd` between groups.
MISSING_IN = {
    ("poisson", "icc"): "y",
    ("crossed poisson", "icc"): "y",
    ("known variances", "icc"): "y",
    ("nested known variances", "icc"): "y",
    ("nothing random", "normalized_entropy"): "effects",
    ("eventless level", "predict(linear=True)"): "y",
    ("two levels", "effects(level='between')"): "sd",
    ("empty cells", "ols_params"): "->y",
    ("variances by arm", "level2_residuals"): "^ol|chipct|mdist",
    ("nothing random", "level2_residuals"): "chipct|mdist",
}


@dataclass(frozen=True)
class Call:
    name: str
    options: dict = field(default_factory=dict)

    def __str__(self):
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.options.items())})"


def calls_of(owner):
    """Each public member with its defaults, and then with each other choice of one option."""
    for name in dir(owner):
        member = getattr(owner, name)
        if name.startswith("_") or name in NOT_CELLS or (owner, name) == (mlpath.GMEResults, "llf"):
            continue
        yield Call(name)
        if not callable(member):
            continue
        listed = re.findall(r"^\s*(\w+) : \{(.*?)\}", member.__doc__ or "", re.MULTILINE)
        choices = {option: re.findall(r'"(.*?)"', values) for option, values in listed}
        for option, parameter in inspect.signature(member).parameters.items():
            values = [True] if parameter.default is False else choices.get(option, [])
            for value in MORE_OPTIONS.get(name, {}).get(option, values):
                if value != parameter.default:
                    yield Call(name, {option: value})
        if name == "predict":
            yield Call(name, {"exog": "new rows"})


@cache
def fitted(name, smaller=False):
    return KINDS[name].build(smaller).fit()


def reloaded(result, remove_data=False):
    result.save(file := io.BytesIO(), remove_data)
    return type(result).load(io.BytesIO(file.getvalue()))


def arguments_of(member, call, name, folder):
    """A value for each argument that has no default, or whose default is slow."""
    kind, parameters = KINDS[name], inspect.signature(member).parameters
    known = {"x": "x", "y": "y", "r_matrix": "x->y = 0"}
    if "restricted" in parameters:
        known["restricted"] = fitted(name, smaller=True)
    given = {p: known[p] for p, each in parameters.items() if each.default is each.empty}
    quick = {"n": 3, "seed": 0, "level1": folder / "1.csv", "level2": folder / "2.csv"}
    given |= {p: value for p, value in quick.items() if p in parameters}
    if call.name == "compare_effects" and "x * w" in kind.formula[-1]:
        given["at"] = {"w": [0, 1]}
    return given | call.options | ({"exog": kind.data} if "exog" in call.options else {})


def outcome_of(subject, call, name, folder):
    """What the call returns, or the refusal that it raises."""
    try:
        member = getattr(subject, call.name)
        if inspect.ismethod(member):
            return member(**arguments_of(member, call, name, folder))
    except (mlpath.FormulaError, mlpath.DataError) as refusal:
        return refusal
    finally:
        plt.close("all")
    return member


def numbers_in(answer):
    """An answer's floating-point numbers, by column or field."""
    match answer:
        case pd.DataFrame():
            table = answer.select_dtypes(float)[~answer.index.to_flat_index().isin([HELD])]
            return {str(name): column.to_numpy() for name, column in table.items()}
        case pd.Series():
            return numbers_in(answer.drop(HELD, errors="ignore").to_frame().T)
        case mlpath.PathResults() | mlpath.GMEResults():
            assert answer.converged
            return numbers_in(answer.coefficients())
        case Bootstrap():
            assert not answer.failures
            return numbers_in(answer.params)
        case Summary():
            for text in (answer.as_text(), answer.as_html(), answer.as_latex()):
                assert not re.search(r"\b(nan|None)\b", text)
            return {}
        case Figure():
            assert any(axes.has_data() for axes in answer.axes)
            return {}
        case float() | np.ndarray():
            return {"": answer}
        case sparse.sparray():
            return {"": answer.data}
        case FitTest(df=0):
            return {"statistic": answer.statistic}
        case tuple() if hasattr(answer, "_fields"):
            fields = answer._asdict()
        case _:
            fields = {name: getattr(answer, name, None) for name in ("pvalue", "table", *"YZW")}
            fields = {name: value for name, value in fields.items() if value is not None}
    return {n + key: v for n, each in fields.items() for key, v in numbers_in(each).items()}


def form_of(answer):
    """Its type and, for a table of estimates or tests, its columns."""
    columns = tuple(answer.columns) if isinstance(answer, pd.DataFrame) else ()
    kind = float if isinstance(answer, float) else type(answer)
    return kind, columns if {"estimate", "pvalue", "multilevel"} & set(columns) else ()


def entry_of(call, among):
    return among.get(str(call), among.get(call.name))


def sources_of(refusal):
    """The operations, each with a need, whose words a refusal has."""
    found = [(o, each.need) for o in OPERATIONS for each in o.limits if str(each) in str(refusal)]
    assert found, f"not from the table: {refusal}"
    return found


def check_refusal(refusal, call, unmet):
    """The model lacks what the refusal says, and the manual's page lists it for this call."""
    sources = dict(sources_of(refusal))
    assert set(sources.values()) <= unmet, refusal
    if set(sources.values()) <= set(REMOVED):
        assert isinstance(refusal, mlpath.DataError)
        listed = needs.TABLE["Without the rows"]
        # With the moments, as on Dask, only the first list applies.
        names = " ".join(o.name for o in (listed if Need.MOMENTS in unmet else listed[:1]))
        robust = call.options.get("cov_type") in ("CR0", "CR2")
        assert robust or re.search(rf"`{call.name}\b", names), refusal
    else:
        assert {entry_of(call, LIMITED), entry_of(call, SOMETIMES)} & set(sources), refusal


@dataclass
class Checker:
    """Holds each outcome against the table, and against the other answers to its call."""

    folder: Path
    forms: dict = field(default_factory=dict)
    answers: dict = field(default_factory=dict)

    def check(self, subject, call, name, lacks):
        kind, found = KINDS[name], outcome_of(subject, call, name, self.folder)
        unmet = {*kind.unmet, *lacks}
        if isinstance(found, Exception):
            return check_refusal(found, call, unmet)
        if limited := entry_of(call, LIMITED):
            assert not unmet & {limit.need for limit in limited.limits}, "answered in spite of it"
        key = type(subject), str(call)
        assert self.forms.setdefault(key, form_of(found)) == form_of(found)
        if Need.NO_LAG in unmet and isinstance(found, pd.DataFrame) and len(found) == len(DATA):
            found = found[DATA.t > 0]  # The first wave only supplies lags.
        if call.name == "simulate":
            found = found[["y"]] * 1.0  # A saved result lacks the table's other columns.
        numbers = numbers_in(found)
        own = {key: labels for (of, key), labels in MISSING_IN.items() if of == name}
        allowed = entry_of(call, MAY_BE_MISSING | own) or "$."
        missing = [label for label, values in numbers.items() if not np.isfinite(values).all()]
        assert [label for label in missing if not re.search(allowed, label)] == []
        # Saving, removing the rows and reading them from Dask change no answer.
        first = self.answers.setdefault((*key, name, getattr(subject, "name", None)), numbers)
        assert list(numbers) == list(first)
        for label, values in numbers.items():
            assert_allclose(values, first[label], rtol=1e-4, atol=1e-5, err_msg=label)
        return None

    def __call__(self, name, *subjects, lacks=(), figures=True):
        """Make every call of each subject, and report all the faults together."""
        faults = []
        for subject in subjects:
            for call in calls_of(type(subject)):
                try:
                    if figures or not call.name.startswith("plot_"):
                        self.check(subject, call, name, lacks)
                except Exception as fault:
                    fault.add_note(f"in {type(subject).__name__}.{call}")
                    faults.append(fault)
        if faults:
            raise ExceptionGroup(name, faults)


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    return Checker(tmp_path_factory.mktemp("files"))


def served_by(operation):
    wanted = {limit.need for limit in operation.limits}
    return [name for name, kind in KINDS.items() if not kind.unmet & wanted]


@pytest.mark.parametrize("name", KINDS)
def test_a_model_and_its_results(name, check):
    result = fitted(name)
    check(name, result.model, result, *result.levels.values())
    check(name, result.bootstrap(3, "parametric"))


@pytest.mark.parametrize("name", KINDS)
def test_a_loaded_result(name, check):
    loaded = reloaded(fitted(name))
    check(name, loaded, *loaded.levels.values(), figures=False)
    assert loaded.model.fit().llf == pytest.approx(loaded.llf, rel=1e-9)


@pytest.mark.parametrize("name", KINDS)
def test_a_result_without_its_rows(name, check):
    loaded = reloaded(fitted(name), remove_data=True)
    check(name, loaded.model, loaded, *loaded.levels.values(), lacks=REMOVED)


@pytest.mark.parametrize("name", KINDS)
def test_a_dask_frame(name, check):
    if name in served_by(needs.DASK):
        result = KINDS[name].build(dask=True).fit()
        check(name, result.model, result, lacks=[Need.ROWS])
    else:
        with pytest.raises(mlpath.FormulaError) as refusal:
            KINDS[name].build(dask=True)
        assert dict(sources_of(refusal.value))[needs.DASK] in KINDS[name].unmet


@pytest.mark.parametrize("name", served_by(needs.MAXIMUM_ENTROPY))
def test_a_maximum_entropy_result(name, check):
    result = KINDS[name].build().fit_gme()
    check(name, result, reloaded(result))
    check(name, reloaded(result, remove_data=True), lacks=REMOVED)


LOGIT, KNOWN, CENTRED = {"family": {"y": "logit"}}, {"known_variance": "v"}, {"center": "group"}
TWO_BINARY = {"family": {"y": "logit", "binary_m": "logit"}}
# The rows of the table that no kind can meet: the arguments that are refused, then the remedy's.
UNBUILT = {
    (needs.KNOWN_VARIANCE, Need.GAUSSIAN): [("y ~ x", LOGIT | KNOWN), ("y ~ x", LOGIT)],
    (needs.KNOWN_VARIANCE, Need.ONE_EQUATION): [(mediation(), KNOWN), (mediation()[0], KNOWN)],
    (needs.DEVIATION_SCORES, Need.GAUSSIAN): [
        (["m ~ 0 + x", "y ~ m"], LOGIT | CENTRED),
        (["m ~ x", "y ~ m"], LOGIT | CENTRED),
    ],
    (needs.DEVIATION_SCORES, Need.ONE_FACTOR): [
        ("m ~ 0 + x + (0 + x | g) + (0 + x | d)", CENTRED),
        (NESTED[0], CENTRED),
    ],
    (needs.ERROR_LINK, Need.SAME_SCORES): [
        (["m ~ 0 + x", "m2 ~ x", "m ~~ m2"], CENTRED),
        (["m ~ 0 + x", "m2 ~ 0 + x", "m ~~ m2"], CENTRED),
    ],
    (needs.ERROR_LINK, Need.NO_DISCRETE_PATH): [
        (["binary_m ~ x + (1 | g)", "y ~ binary_m + (1 | g)", "binary_m ~~ y"], TWO_BINARY),
        (["binary_m ~ x + (1 | g)", "y ~ binary_m + (1 | g)"], TWO_BINARY),
    ],
    (needs.GROUP_LEVEL_CONSTRAINT, Need.GAUSSIAN): [
        ("y ~ w + (1 | g)", LOGIT | AMONG_GROUPS | {"constraints": "w->y = w->u"}),
        ("y ~ w + (1 | g)", LOGIT | AMONG_GROUPS),
    ],
    (needs.GROUP_LEVEL_CONSTRAINT, Need.ONE_FACTOR): [
        (NESTED[0], AMONG_GROUPS | {"constraints": "x->m = w->u"}),
        (NESTED[0], AMONG_GROUPS),
    ],
    (needs.DASK, Need.NAMED_GROUPS): [("m ~ x", {"groups": DATA.g.to_numpy()}), ("m ~ x", {})],
    (needs.DASK, Need.ROWWISE_TERMS): [("m ~ I(x - x.mean())", {}), ("m ~ center(x)", {})],
}


@pytest.mark.parametrize(("operation", "need"), UNBUILT, ids=lambda each: each.name)
def test_a_model_that_cannot_be_built_has_a_remedy(operation, need):
    data = dd.from_pandas(BINARY, npartitions=2) if operation is needs.DASK else BINARY
    (formula, options), (other, remedy) = UNBUILT[operation, need]
    with pytest.raises(mlpath.FormulaError) as refusal:
        build(data, formula, **options)
    assert (operation, need) in sources_of(refusal.value)
    assert build(data, other, **remedy).fit().converged


def test_every_row_of_the_table_is_tried():
    unmet = set().union(*(kind.unmet for kind in KINDS.values()), REMOVED)
    tried = {*LIMITED.values(), *SOMETIMES.values(), needs.DASK, *needs.TABLE["Without the rows"]}
    rows = {(operation, limit.need) for operation in OPERATIONS for limit in operation.limits}
    untried = {(o, need) for o, need in rows - set(UNBUILT) if o not in tried or need not in unmet}
    # No built-in family lacks this, so test_families.py makes one that does.
    assert untried == {(needs.ERROR_LINK, Need.COPULA)}


def test_every_option_of_fit_is_tried():
    tried = {name for call in calls_of(mlpath.PathModel) for name in call.options}
    assert tried >= set(inspect.signature(mlpath.PathModel.fit).parameters) - {"self"}


def test_the_manuals_page_is_current():
    """If it is not, run `python -m tests.limits_page`."""
    assert limits_page.PAGE.read_text(encoding="utf-8") == limits_page.page()
