"""The README, the manual and the notebook run, and say what the package holds."""

import ast
import re
from pathlib import Path

import nbformat
import pytest
from matplotlib import pyplot as plt
from nbclient import NotebookClient

import mlpath
from mlpath.results.base import ResultsBase

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHARED = {"arrays", "errors", "files", "limits", "progress", "datasets"}


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page's blocks in one namespace, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run_page(page):
        names = {}
        for block in blocks(page):
            exec(compile(block, str(page), "exec"), names)
        return names

    yield run_page
    plt.close("all")


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
def test_a_pages_code_runs_and_its_fits_converge(page, run):
    found = run(page).values()
    assert any(isinstance(each, mlpath.PathResults | mlpath.PathModel) for each in found)
    assert all(each.converged for each in found if isinstance(each, mlpath.PathResults))


def test_the_readme_shows_the_example_and_its_real_output(run, capsys):
    assert blocks("README.md")[0] in text("examples/hsb.py")
    run("README.md")
    printed = capsys.readouterr().out.splitlines()
    shown = [line for line in blocks("README.md", "text")[0].splitlines() if line != "..."]
    assert [line for line in shown if line not in printed] == []


def test_the_tutorials_figures_are_its_models(run):
    result = run("docs/tutorial.md")["result"]
    effects = result.effects("minority", "mathach", at={"sector": [0, 1]})["estimate"].unstack()
    for effect in ("indirect", "direct", "total"):
        assert "| {:.2f} | {:.2f} |".format(*effects[effect]).replace("-", "−") in text(
            "docs/tutorial.md"
        )


def test_the_notebook_makes_its_table_and_figure(tmp_path):
    notebook = nbformat.read(ROOT / "examples/paper.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert {path.name for path in tmp_path.iterdir()} == {"effects.tex", "figure.pdf"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", text(page), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_api_page_names_every_public_member():
    owners = [c for c in mlpath.PathResults.__mro__ if c.__module__.startswith("mlpath")]
    members = {name for owner in (*owners, mlpath.PathModel) for name in vars(owner)}
    public = {name for name in members if not name.startswith("_")} - {"data"}
    assert public | set(mlpath.__all__) <= set(re.findall(r"`(\w+)", text("docs/api.md")))


def test_imports_run_one_way_as_the_architecture_page_lists_them():
    order = re.findall(r"^\| `(\w+)` \|", text("docs/architecture.md"), re.MULTILINE)
    files = [path for path in ROOT.glob("mlpath/**/*.py") if path != ROOT / "mlpath/__init__.py"]
    packages = {path: Path(path.relative_to(ROOT).parts[1]).stem for path in files}
    assert set(packages.values()) == {*order, *SHARED}
    for path, package in packages.items():
        allowed = SHARED | set(order[: order.index(package) + 1] if package in order else ())
        for node in ast.walk(ast.parse(text(path))):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "mlpath":
                imported = node.module.split(".")[1:2] or [each.name for each in node.names]
                assert set(imported) <= allowed, path


@pytest.mark.parametrize("results", [mlpath.PathResults, mlpath.GMEResults])
def test_the_topics_of_a_result_share_one_base_and_nothing_else(results):
    assert {topic.__bases__ for topic in results.__bases__} == {(ResultsBase,)}
    names = [name for topic in results.__bases__ for name in vars(topic) if name[:2] != "__"]
    assert len(names) == len(set(names))
