import re
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from mlpath.report.document import Document, Table, number, probability
from mlpath.report.latex import escape
from mlpath.report.summary import Summary
from mlpath.report.two_stage import describe_model
from tests.samples import build, fit, mediation_data

ODD = 'a<b> & "c"; 5% $x_1$ ~é\n\\(z\\)'
ONE_LINE = ODD.replace("\n", " ")
FIXED_PATHS = ["m ~ x + (1 | g)", "y ~ m + x + (1 | g)"]

# Each kind of model, and what its summary must say.
KINDS = {
    "mediation": ({}, "Correlations of the coefficients over g"),
    "moderated": ({"between": "x -> m ~ w"}, "x->m (average)"),
    "deviation": ({"formula": "y ~ 0 + x", "center": "group"}, "deviation scores"),
    "known": ({"formula": "y ~ x + (1 | g)", "known_variance": "known"}, "Cochran"),
    "covarying": ({"formula": ["m ~ x + (1 | g)", "y ~ z + (1 | g)", "m ~~ y"]}, "correlation"),
    "group-level": ({"formula": FIXED_PATHS, "between": "v ~ w"}, "Group-level equation for v"),
    "factors": ({"formula": "y ~ x + (1 | g) + (1 | district)"}, "variances over district"),
    "logit": ({"formula": "yes ~ x + (1 | g)", "family": "logit"}, "odds ratio"),
    "probit": ({"formula": "yes ~ x + (1 | g)", "family": "probit"}, "for yes (probit)"),
    "poisson": ({"formula": "count ~ x + (1 | g)", "family": "poisson"}, "rate ratio"),
    "lag": ({"formula": "y ~ lag(y) + (1 | g)", "time": "t"}, "30 rows at the start of a group"),
    "fixed": ({"formula": "y ~ x + (0 | g)"}, "No coefficient is random"),
}


@pytest.fixture(scope="module")
def data():
    data, rng = mediation_data(), np.random.default_rng(1)
    return data.assign(
        v=rng.normal(size=30)[data.g] + data.w,
        district=data.g // 3,
        t=np.tile(np.arange(8), 30),
        yes=(data.y > 2.5).astype(int),
        count=rng.poisson(np.exp(0.3 * data.m)),
        known=0.8,
        **{ODD: data.x},
    )


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.open, self.runs = set(), [], []
        self.feed(html)
        self.text = "".join(self.runs)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.runs.append(data)


@pytest.mark.parametrize(("options", "phrase"), KINDS.values(), ids=KINDS)
def test_every_rendering_holds_every_kind_of_model(data, options, phrase):
    result = fit(data, **options)
    summary = result.summary()
    text, page, latex = summary.as_text(), Page(summary.as_html()), summary.as_latex()
    assert phrase in " ".join(text.split())
    assert phrase in page.text
    assert escape(phrase) in latex
    assert max(map(len, text.splitlines())) <= 80
    assert not page.open
    assert re.findall(r"\\begin{(\w+)}", latex) == re.findall(r"\\end{(\w+)}", latex)
    assert not re.search(r"\b(nan|inf)\b", text)
    rows = {row[0].strip(): row for table in summary.tables[::-1] for row in table.rows}
    for name, row in result.coefficients().iterrows():
        assert rows[name][1:3] == (number(row.estimate), number(row.se))
        assert probability(row.pvalue) in rows[name]
        assert all(number(abs(row.estimate)) in each for each in (text, page.text, latex))
    described = describe_model(result.model.design.without_data()).as_text()
    assert len(set(re.findall(r"\bg\d+\b", described))) == len(result.params)
    unread = fit(data, **options)
    unread.remove_data()
    assert unread.summary().as_text() == text


def test_an_average_is_the_path_at_the_mean_moderator(data):
    result = fit(data, "m ~ x * w")
    rows = {row[0]: row for row in result.summary().tables[0].rows}
    average = result.params["x->m"] + result.params["x:w->m"] * data.w.mean()
    assert rows["x->m (average)"][1] == number(average)


def test_an_unfinished_fit_warns_before_anything_else(data):
    with pytest.warns(ConvergenceWarning):
        summary = build(data).fit(maxiter=1).summary()
    for rendering in (summary.as_text(), summary.as_html(), summary.as_latex()):
        assert rendering.index("did not converge") < rendering.index("Equations")


def test_names_stay_text(data):
    result = fit(data, [f"y ~ `{ODD}` + (1 | g)"])
    for summary in (result.summary(), describe_model(result.model.design)):
        page = Page(summary.as_html())
        assert ONE_LINE in " ".join(summary.as_text().split())
        assert ONE_LINE in page.text
        assert "b" not in page.tags
        assert all(len(run) == 1 for run in page.runs if "$" in run or "\\" in run)
        assert escape(ONE_LINE) in summary.as_latex()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("5% & $1 #{}", r"5\% \& \$1 \#\{\}"),
        (r"\input", r"\textbackslash{}input"),
        ("[a]--<", r"{[}a{]}{-}{-}\textless{}"),
        ("gro\u0308ße\nλΩ", r"größe $\lambda$$\Omega$"),
        ("字", r"\ifdefined\Umathchar 字\else{[U+5B57]}\fi{}\allowbreak{}"),
    ],
)
def test_latex_escapes(name, expected):
    assert escape(name) == expected


def test_decimal_points_line_up():
    table = Table("T", ["", "value"], [["a", "12.5"], ["b", "-0.007215"]])
    summary = Summary(Document("D", tables=[table]))
    first, second = (line for line in summary.as_text().splitlines() if "." in line)
    assert first.index(".") == second.index(".")
    assert r"12.5\phantom{00000}" in summary.as_latex()


def test_a_wide_table_is_cut_into_panels_that_lose_nothing():
    cells = [f"{value}.25" for value in range(100, 130)]
    table = Table("T", ["", *map(str, range(30))], [["a_long_name" * 6, *cells]])
    summary = Summary(Document("D", tables=[table]))
    assert max(map(len, summary.as_text().splitlines())) <= 80
    assert "(continued)" in summary.as_latex()
    for rendering in (summary.as_text(), summary.as_latex()):
        assert re.findall(r"\d+\.25", rendering) == cells


def test_two_stage_form(data):
    model = build(
        data,
        ["m ~ x + (x || g)", "y ~ m + (1 | g) + (1 | district)"],
        between="x -> m ~ w",
        center={"x": "group"},
    )
    assert [value for _, value in describe_model(model.design).document.facts][:11] == [
        "m = b0 + b1*x + e[m]",
        "y = b2 + b3*m + e[y]",
        "b0 = g00 + g01*w + u0[g], for Intercept->m",
        "b1 = g10 + g11*w + u1[g], for x->m",
        "b2 = g20 + u2[g] + u2[district], for Intercept->y",
        "b3 = g30, for m->y",
        "u0 over g, independent",
        "u1 over g, independent",
        "u2 over g, independent",
        "u2 over district",
        "x on the group mean",
    ]
    among_groups = describe_model(build(data, "y ~ x", between="v ~ w").design)
    assert ("Among groups", "v = g20 + g21*w + e[v]") in among_groups.document.facts


@pytest.mark.parametrize("reml", [True, False])
def test_the_parameters_beside_the_aic_are_those_that_it_counts(data, reml):
    result = build(data).fit(reml=reml)
    count = int(re.search(r"with (\d+) parameters", result.summary().as_text())[1])
    assert count == 5 + 15 + 2
    assert result.aic == pytest.approx(result.deviance + 2 * count)


@pytest.mark.parametrize(
    ("options", "tail"),
    [
        ({"formula": "z ~ x"}, stats.f.sf),
        ({"formula": "z ~ x", "known_variance": "known"}, stats.chi2.sf),
        (
            {"formula": "y ~ x + (x | g) + (1 | t)"},
            lambda ratio, df: (stats.chi2.sf(ratio, df) + stats.chi2.sf(ratio, df - 1)) / 2,
        ),
    ],
)
def test_a_variances_p_follows_from_the_statistic_beside_it(data, options, tail):
    tables = fit(data, **options).summary().tables
    row = next(t for t in tables if t.title == "Parameter variances over g").rows[1]
    *test, pvalue = (float(cell.lstrip("<")) for cell in row[3:-1])
    assert tail(*test) == pytest.approx(pvalue, abs=0.015)


@pytest.mark.parametrize("options", [{}, {"cov_type": "CR2"}, {"ddf": "satterthwaite"}])
def test_standard_errors_are_never_called_errors(data, options):
    text = " ".join(build(data).fit(**options).summary().as_text().split())
    assert "standard errors" in text
    assert not re.search(r"(?<!standard )errors", text, re.IGNORECASE)


def between_rows(result):
    tables = result.summary().tables
    return [row for table in tables if table.title == "Paths between groups" for row in table.rows]


def test_a_group_level_causes_indirect_effect_is_a_times_the_path_between_groups(data):
    result = fit(data, ["m ~ w + (1 | g)", "y ~ m + w + (1 | g)"])
    ((name, within, between, se, pvalue),) = between_rows(result)
    assert (name, within) == ("m->y", number(result.params["m->y"]))
    indirect = result.effects("w", "y").loc["indirect", "estimate"]
    assert result.params["w->m"] * float(between) == pytest.approx(indirect, abs=1e-4)
    expected = result.contextual_effects("m", "y").loc["between"]
    assert (se, pvalue) == (number(expected["se"]), probability(expected["pvalue"]))
    summary = result.summary()
    assert [table.title for table in summary.tables[1:3]] == [
        "Equation for y",
        "Paths between groups",
    ]
    assert any("group-level cause" in note for note in summary.document.notes)


def test_paths_between_groups_name_one_of_several_factors_and_need_a_group_level_cause(data):
    nested = ["m ~ w + (1 | district) + (1 | g)", "y ~ m + w + (1 | district) + (1 | g)"]
    assert [row[0] for row in between_rows(fit(data, nested))] == ["m->y (g)"]
    plain = fit(data, FIXED_PATHS)
    assert between_rows(plain) == []
    assert "group-level cause" not in " ".join(plain.summary().document.notes)
