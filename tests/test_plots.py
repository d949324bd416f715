import io
import subprocess
import sys
from itertools import combinations

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.patches import FancyBboxPatch
from matplotlib.text import Text
from matplotlib.transforms import Bbox
from numpy.testing import assert_allclose

from mlpath import DataError, FormulaError
from mlpath.report.figures.diagnostics import draw_distances, draw_residuals
from mlpath.report.figures.estimates import draw_caterpillars, draw_shrinkage
from mlpath.report.figures.placement import place
from mlpath.report.path_graph import Arrow, Moderation, PathGraph
from mlpath.residuals.tables import chi_square_quantiles
from tests.samples import fit, mediation_data

mpl.use("agg")

# As mathtext, this would raise.
ODD = r"$\bad_$ <é%"
LONG = "parental_socioeconomic_status_at_the_first_wave"
DIAGRAMS = {
    "empty": {"formula": "y ~ 1"},
    "mediation": {"between": "x -> m ~ w"},
    "large": {
        "formula": [
            "m ~ x + z + a + b + (x | g)",
            "c ~ m + x + z + a + (1 | g)",
            "y ~ m + c + x + z + b + (m | g)",
            "d ~ y + m + c + x + a + b + (1 | g)",
        ],
        "between": ["x -> m ~ w + v", "m -> y ~ w", "y -> d ~ v"],
    },
    "terms": {
        "formula": [f"m ~ f + {LONG} + (1 | g)", "y ~ m * a + (m | g)"],
        "between": ["m -> y ~ s", "v ~ w", "s ~ v + w"],
    },
    "panel": {
        "formula": ["m ~ lag(m) + lag(y) + (1 | g)", "y ~ lag(y) + (1 | g)", "m ~~ y"],
        "time": "t",
    },
    "factors": {"formula": "yes ~ x + (1 | g) + (1 | district)", "family": "logit"},
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    data, rng = mediation_data(), np.random.default_rng(1)
    return data.assign(
        **dict(zip([*"abcd", LONG], rng.normal(size=(5, len(data))), strict=True)),
        v=rng.normal(size=30)[data.g] + data.w,
        s=rng.normal(size=30)[data.g],
        kind=np.array(["p", "q", "r"])[data.g % 3],
        district=data.g // 3,
        t=np.tile(np.arange(8), 30),
        yes=(data.y > 2.5).astype(int),
    )


@pytest.fixture(scope="module")
def result(data):
    return fit(data, between="x -> m ~ w")


def words(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def assert_apart(rectangles, lines):
    for a, b in combinations(rectangles, 2):
        assert not a.padded(-0.2).overlaps(b)
    for points in lines:
        path = mpl.path.Path(points)
        assert not any(path.intersects_bbox(r.padded(-0.2), filled=False) for r in rectangles)


@pytest.mark.parametrize("options", DIAGRAMS.values(), ids=DIAGRAMS)
def test_nothing_in_a_diagram_overlaps_or_is_cut_off(data, options):
    figure = fit(data, **options).plot_paths()
    figure.draw_without_rendering()
    (ax,) = figure.axes
    texts = [text.get_window_extent() for text in ax.texts]
    frames = [p.get_window_extent() for p in ax.patches if isinstance(p, FancyBboxPatch)]
    lines = [ax.transData.transform(line.get_xydata()) for line in ax.lines]
    assert_apart([text.padded(-0.8) for text in texts], lines)
    assert_apart([frame.padded(-0.5) for frame in frames], lines)
    for frame in [*frames, figure.bbox]:
        inside = [text for text in texts if text.overlaps(frame) or frame is figure.bbox]
        assert inside
        assert all(frame.count_contains(text.corners()) == 4 for text in inside)


@pytest.mark.parametrize("seed", range(25))
def test_no_graph_has_an_arrow_over_a_label(seed):
    rng = np.random.default_rng(seed)
    names = [f"v{k}" + "_long" * rng.integers(4) for k in range(rng.integers(3, 11))]
    outcomes, above = names[1:][-4:], ["w0", "w1_is_long", "w2", "w3"]
    arrows = [
        Arrow(a, b, "−0.25*", ("sd 0.10",) * rng.integers(2))
        for a, b in combinations(names, 2)
        if b in outcomes and rng.random() < 0.6
    ]
    moderations = [
        Moderation(source, target, "−0.031*")
        for target in (*arrows, *outcomes)
        for source in above
        if rng.random() < 0.12
    ]
    arrows.append(Arrow(*outcomes[:2], "r = 0.20", kind="covariance"))
    among = [Arrow(a, b, "0.50") for a, b in combinations(above, 2) if rng.random() < 0.5]
    drawing = place(PathGraph(dict.fromkeys(names, ()), arrows, above, among, moderations))
    rectangles = [Bbox.from_bounds(a.left, a.top, a.width, a.height) for a in drawing.labels]
    assert len(rectangles) == sum(map(len, (names, arrows, above, among, moderations)))
    assert_apart(rectangles, [line.points for line in drawing.lines])


def test_a_diagram_shows_averages_spreads_and_moderators(data, result):
    (ax,) = result.plot_paths(key=False).axes
    at = {text.get_text().rstrip("*"): text.get_position() for text in ax.texts}
    average = result.params["x->m"] + result.params["x->m~w"] * data.w.mean()
    path, moderation = at[f"{average:.2f}"], at[f"{result.params['x->m~w']:.2f}"]
    assert at["x"][0] < path[0] < at["m"][0] < at["y"][0]
    assert at["w"][1] < moderation[1] < path[1]
    assert at[f"sd {result.cov_re.loc['x->m', 'x->m'] ** 0.5:.2f}"][0] == path[0]
    assert not any("arrows" in text for text in at)


def test_a_diagram_scales_with_its_axes(result):
    figure, ax = plt.subplots(figsize=(4, 3))
    result.plot_paths(ax=ax)
    sizes = []
    for inches in (4, 8):
        figure.set_size_inches(inches, 0.75 * inches)
        figure.savefig(io.BytesIO(), format="svg")
        sizes.append(ax.texts[0].get_fontsize())
    assert sizes[1] == pytest.approx(2 * sizes[0])


def test_trace(result):
    assert_allclose(result.plot_trace().axes[0].lines[0].get_ydata(), result.llf_trace)


def test_distances_are_the_residual_files_and_name_the_outlier():
    data = mediation_data(groups=80)
    data = data.assign(m=data.m + 12 * (data.g == 7), g="school " + data.g.astype(str))
    result = fit(data, "m ~ x")
    (ax,) = result.plot_mahalanobis().axes
    points = np.concatenate([line.get_xydata() for line in ax.lines[1:]])
    assert_allclose(points, result.level2_residuals()[["chipct", "mdist"]])
    assert [text.get_text() for text in ax.texts] == ["school 7"]


def test_caterpillars(result):
    assert len(result.plot_groups().axes) == 5
    (ax,) = result.plot_groups("x -> m").axes
    ranked = result.random_effects["x->m"].sort_values()
    margin = 1.959964 * result.levels["g"].posterior_var["x->m"][ranked.index] ** 0.5
    assert_allclose(ax.lines[0].get_xdata(), ranked)
    assert_allclose([bar[1, 0] for bar in ax.collections[0].get_segments()], ranked + margin)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(map(str, ranked.index))


def test_shrinkage_draws_each_groups_three_estimates(result):
    (ax,) = result.plot_shrinkage("x->m").axes
    table = result.compare_pooling(by_group=True).xs("x->m", level="coefficient")
    for line, column in zip(ax.lines, ["unpooled", "multilevel", "pooled"], strict=True):
        assert_allclose(line.get_ydata(), table[column])
        assert_allclose(line.get_xdata(), table["n"], atol=0.3)


def test_residuals(result):
    scatter, quantiles = result.plot_residuals("y").axes
    standardised = result.resid["y"] / result.resid_var["y"] ** 0.5
    assert_allclose(scatter.lines[0].get_xydata().T, [result.fittedvalues["y"], standardised])
    assert_allclose(quantiles.lines[1].get_ydata(), np.sort(standardised))


def test_an_effect_along_a_moderator(data, result):
    (ax,) = result.plot_effects("x", "y", "w", alpha=0.1).axes
    w, drawn = ax.lines[-1].get_xydata().T
    table = result.effects("x", "y", at={"w": list(w)}, alpha=0.1).xs("indirect", level=-1)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(w[[0, -1]], [data.w.min(), data.w.max()])
    assert_allclose(drawn, table["estimate"])
    assert_allclose([band.min(), band.max()], [table["lower"].min(), table["upper"].max()])


def test_effects_by_level_and_by_route(data, result):
    (ax,) = fit(data, "m ~ x * kind").plot_effects("x", "m", "kind").axes
    assert [label.get_text() for label in ax.get_xticklabels()] == ["p", "q", "r"]
    assert ax.get_ylabel() == "Direct effect of x on m"
    (ax,) = result.plot_effects("x", "y").axes
    assert_allclose(ax.lines[-1].get_xdata(), result.effects("x", "y")["estimate"])
    assert ax.get_yticklabels()[1].get_text() == "x → m → y"


@pytest.mark.parametrize(
    "plot", ["paths", "trace", "mahalanobis", "groups", "shrinkage", "residuals", "effects"]
)
def test_given_axes_dark_styles_and_odd_names(data, plot):
    odd = data.assign(**{ODD: data.m}, g=ODD + data.g.astype(str))
    arguments = ("x", ODD) if plot == "effects" else ()
    with plt.style.context("dark_background"):
        figure, ax = plt.subplots()
        assert getattr(fit(odd, f"`{ODD}` ~ x"), f"plot_{plot}")(*arguments, ax=ax) is figure
        figure.draw_without_rendering()
    assert plt.get_fignums() == [figure.number]
    assert ax.lines
    assert all(mpl.colors.to_hex(each.get_color()) != "#000000" for each in (*ax.lines, *ax.texts))
    assert any(ODD in text for text in words(figure)) == (plot not in ("trace", "mahalanobis"))


def test_many_groups_and_rows_are_thinned_but_keep_their_extremes():
    values = np.sort(np.random.default_rng(0).chisquare(3, 50_000))
    table = pd.DataFrame({"estimate": values, "lower": values - 1, "upper": values + 1})
    table = table.assign(n=np.arange(len(values)) + 1, pooled=3, unpooled=values, multilevel=3.0)
    with_extremes = [
        draw_caterpillars({"b": table}, "g", None),
        draw_distances(pd.Series(values), chi_square_quantiles(len(values), 3), 3, 0.05, None),
        draw_residuals([("y", kind, values, values) for kind in ("fitted", "qq")], None),
    ]
    for figure in [*with_extremes, draw_shrinkage({"b": table}, None)]:
        drawn = np.concatenate([line.get_xydata() for ax in figure.axes for line in ax.lines])
        assert len(drawn) < 2100
        assert figure not in with_extremes or values[-1] in drawn
    assert "Group size (300 of 50,000 groups)" in words(figure)


def test_a_notebook_does_not_show_a_returned_figure_again(result, monkeypatch):
    figure = result.plot_trace()
    figure._repr_mimebundle_()
    assert plt.fignum_exists(figure.number)
    monkeypatch.setattr(mpl, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    figure._repr_mimebundle_()
    assert not plt.get_fignums()


def test_refusals_name_their_cause_and_leave_no_figure(data, result):
    fixed = fit(data, "y ~ x + (0 | g)")
    for message, plot in {
        "Did you mean 'x->m'": lambda: result.plot_groups("xx->m"),
        "no level-1 outcome 'x'": lambda: result.plot_residuals("x"),
        "kind must be": lambda: result.plot_residuals(kind="box"),
        "give `values`": lambda: result.plot_effects("x", "y", "z"),
        "name the moderator": lambda: result.plot_effects("x", "y", values=[0, 1]),
        "ax must be": lambda: result.plot_trace(ax="left"),
        "plot_groups.* needs a random coefficient": fixed.plot_groups,
        "plot_mahalanobis.* needs a random coefficient": fixed.plot_mahalanobis,
    }.items():
        with pytest.raises(FormulaError, match=message):
            plot()
    fixed.remove_data()
    with pytest.raises(DataError, match="data were removed"):
        fixed.plot_residuals()
    assert not plt.get_fignums()
    assert "y" in words(fixed.plot_paths())


def test_importing_the_package_does_not_import_matplotlib():
    code = "import sys, mlpath; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
