"""Writes docs/limits.md from the table of needs: `python -m tests.limits_page`."""

from pathlib import Path

from mlpath.specification import needs

PAGE = Path(__file__).parent.parent / "docs" / "limits.md"
OPENING = """\
<!-- Written by `python -m tests.limits_page` from mlpath/specification/needs.py. -->

# What each call needs

Every call and option serves every kind of model, except as this page says. A call that lacks what
it needs is refused, with the reason and the remedy below. The error is a `FormulaError` if the
model is the cause, and a `DataError` if the data are.

"Gaussian equations" means all of them. A model has independent clusters if it has one grouping
factor, or one in which all the others are nested.

Other pages have [the assumptions of all models](statistics.md#limits),
[the data that cannot be fitted](data.md#what-cannot-be-fitted) and
[the limits on a model's size](data.md#limits).
"""


def page():
    lines = [OPENING.rstrip()]
    for heading, operations in needs.TABLE.items():
        lines += [
            "",
            f"## {heading}",
            "",
            "| Request | Needs | Why | Instead |",
            "|---|---|---|---|",
        ]
        for operation in operations:
            name = operation.name.rstrip(",")
            for need, reason, remedy in operation.limits:
                wanted = need.value[0].upper() + need.value[1:]
                cells = (cell.replace("|", r"\|") for cell in (name, wanted, reason, remedy))
                lines.append(f"| {' | '.join(cells)} |")
                name = ""
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
