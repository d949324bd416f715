"""Nothing but `fitting.kernels` can tell which likelihood serves a model."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "mlpath"
KERNELS = {"TwoLevel", "SeveralFactors", "Generalized", "Sum", "Reparameterised"}
POINTS = {"TwoLevelPoint", "SparsePoint", "GeneralizedPoint", "SumPoint", "MappedPoint"}
SYSTEMS = {"Reduced", "RowSystem", "IndependentSystems"}
CHOOSER, BUILDER = "fitting/kernels.py", "design/problem.py"


def modules():
    for path in PACKAGE.rglob("*.py"):
        yield path.relative_to(PACKAGE).as_posix(), ast.parse(path.read_text(encoding="utf-8"))


def names(tree):
    """Every name that some code imports, reads or takes from a module."""
    fields = {ast.Name: "id", ast.Attribute: "attr", ast.alias: "name"}
    return {getattr(node, fields[type(node)]) for node in ast.walk(tree) if type(node) in fields}


def test_the_lists_are_current():
    classes = [
        node
        for path, tree in modules()
        if path.startswith("likelihood/")
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    ]
    points = {c.name for c in classes if any(getattr(m, "name", "") == "profile" for m in c.body)}
    assert points == POINTS
    assert {each.name for each in classes} >= KERNELS | SYSTEMS


def test_one_module_chooses_a_kernel_and_one_builds_its_system():
    outside = {path: names(tree) for path, tree in modules() if not path.startswith("likelihood/")}
    assert {path for path, used in outside.items() if used & (KERNELS | POINTS)} == {CHOOSER}
    assert {path for path, used in outside.items() if used & SYSTEMS} == {CHOOSER, BUILDER}


def test_no_other_module_asks_for_a_solvers_type():
    asking = {
        path
        for path, tree in modules()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance"
        if names(node.args[1]) & (KERNELS | POINTS | SYSTEMS)
    }
    assert asking == {CHOOSER}
