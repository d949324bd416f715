"""The results in tests/saved. `python -m tests.saved_results` writes today's version of them.

Once a version has been released, its files and numbers are never written again.
"""

import json
from pathlib import Path

import numpy as np

import mlpath
from mlpath.storage.archive import VERSION
from tests.samples import build, mediation_data

SAVED = Path(__file__).parent / "saved"


def sample():
    data = mediation_data(2).assign(t=np.tile(range(8), 30), s=lambda d: d["g"] // 3)
    data = data.assign(b=np.where(data["y"] > 2.5, "yes", "no"), v=1 + data["z"] ** 2)
    data["my x"] = data["x"] + data["w"]
    data["h"] = np.where(data["w"] + data["z"] > 0, "high", "low")
    data["k"] = np.where((data["z"] > 0) & (data["f"] != "c"), "high", "low")
    data["rare"] = (data["b"] == "yes") & (data["f"] != "c")
    return data


MODELS = {
    "moderated": {
        "formula": [
            "m ~ x + f + bs(z, df=4) + (x | g)",
            "y ~ m + center(x) + poly(z, 2) + (m | g)",
        ],
        "between": ["x -> m ~ scale(w) + group_mean(z)"],
        "center": "group",
    },
    "levels": {"formula": ["m ~ x + (1 | s/g)", "y ~ m + (1 | s)"], "groups": None},
    "panel": {
        "formula": ["m ~ x + (1 | g)", "b ~ m + lag(b) + (1 | g)"],
        "time": "t",
        "family": {"b": "logit"},
    },
    "known": {"formula": "m ~ x", "known_variance": "v"},
    "parallel": {
        "formula": ["m ~ x * z + t + (1 | g)", "y ~ x + (1 | g)"],
        "center": "group",
        "time": "t",
    },
    "conditioned": {
        "formula": "m ~ np.tanh(lag(m)) + lag(m, 2) + `my x` + h + (1 | g)",
        "time": "t",
    },
    "crossed": {"formula": "b ~ x + (1 | g) + (1 | t)", "family": "logit"},
    "among-groups": {
        "formula": "b ~ x + w + (1 | g)",
        "between": "w ~ group_mean(z)",
        "family": "logit",
    },
    "cells": {
        "formula": ["m ~ x + f * k + (1 | g)", "rare ~ f + (1 | g)"],
        "family": {"rare": "logit"},
    },
    "constrained": {
        "formula": ["m ~ x + (1 | g)", "y ~ m + x + z + (1 | g)"],
        "constraints": "x->m = m->y, z->y = 0.25",
    },
    "linked": {
        "formula": ["m ~ x + (1 | g)", "b ~ z + (1 | g)", "m ~~ b"],
        "family": {"b": "probit"},
    },
}
# By file: the model, the arguments of `fit`, and whether the rows are removed.
FILES = {name: (model, {}, False) for name, model in MODELS.items()} | {
    "no-rows": (MODELS["moderated"], {}, True),
    "levels-no-rows": (MODELS["levels"], {}, True),
    "kenward-roger": ({"formula": "m ~ x + w"}, {"ddf": "kenward-roger"}, True),
    "sandwich": ({"formula": "m ~ x + w"}, {"cov_type": "CR2"}, False),
    "hlm": ({"formula": "m ~ x + (1 | g)", "between": "x -> m ~ w"}, {"ddf": "hlm"}, True),
    "mediated-no-rows": (
        {"formula": ["m ~ w + (1 | s/g)", "y ~ m + w + (1 | s/g)"], "groups": None},
        {},
        True,
    ),
}


def numbers(result, with_rows):
    """What a result says, as flat lists by topic."""
    tests = result.variance_tests()
    found = {
        "params": result.params,
        "bse": result.bse,
        "pvalues": result.pvalues,
        "llf": result.llf,
        "cov_re": result.cov_re,
        "cov_resid": result.cov_resid,
        "variance_intervals": result.variance_intervals(),
        "variance_tests": tests[["chi2", "df", "pvalue", "reliability"]],
        "predict": result.predict(sample()).tail(8),
        "group_params": result.group_params.tail(3),
    }
    if with_rows:
        found["resid"] = result.resid.tail(3)
        found["level2_residuals"] = result.level2_residuals().select_dtypes("float").tail(1)
        found["icc"] = result.icc()
    return {topic: np.ravel(values).astype(float).tolist() for topic, values in found.items()}


def entropy_numbers(result):
    found = {
        "params": result.params,
        "bse": result.bse,
        "normalized_entropy": result.normalized_entropy,
        "probabilities": result.probabilities(),
        "predict": result.predict(sample()).tail(8),
    }
    return {topic: np.ravel(values).tolist() for topic, values in found.items()}


def write_numbers(by_file):
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in by_file.items())
    (SAVED / f"version-{VERSION}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    by_file = {}
    for name, (model, options, remove_data) in FILES.items():
        result = build(sample(), **model).fit(**options)
        by_file[name] = {"names": list(result.params.index), **numbers(result, not remove_data)}
        result.save(SAVED / f"version-{VERSION}-{name}.mlpath", remove_data)
    entropy = mlpath.PathModel.from_formula("m ~ x", sample(), "g").fit_gme()
    entropy.save(SAVED / f"version-{VERSION}-entropy.mlpath")
    by_file["entropy"] = {"names": list(entropy.params.index), **entropy_numbers(entropy)}
    write_numbers(by_file)


if __name__ == "__main__":
    main()
