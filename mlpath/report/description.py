"""What a report says of a model and its sample."""

from collections.abc import Iterator

from mlpath.arrays import Array
from mlpath.data.sample import MissingCounts
from mlpath.design.record import Design


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def labelled(label: str, lines: list[str]) -> list[tuple[str, str]]:
    return [("" if place else label, " ".join(line.split())) for place, line in enumerate(lines)]


def model_facts(design: Design) -> list[tuple[str, str]]:
    specification, layout = design.specification, design.layout
    equations = specification.system.equations
    typed = [
        equation.text + "".join(f"  [{tag}]" for tag in outcome.family.tags)
        for equation, outcome in zip(equations, layout.outcomes, strict=True)
        if not equation.group_level
    ]
    typed += [f"{equations[j].name} ~~ {equations[k].name}" for k, j in layout.error_pairs]
    facts = labelled("Equations", typed) + labelled("Between", list(specification.between))
    facts += labelled("Constraints", list(map(str, layout.constraints)))
    return facts + centring_facts(design)


def centring_facts(design: Design) -> list[tuple[str, str]]:
    layout = design.layout
    centred = {
        how: dict.fromkeys(":".join(r.within) for r in layout.coefficients if r.centring == how)
        for how in ("group", "grand")
    }
    lines = [f"{', '.join(names)} on the {how} mean" for how, names in centred.items() if names]
    return labelled("Centred", lines)


def sample_facts(design: Design) -> list[tuple[str, str]]:
    lines = [
        f"{len(level.sizes):,} of {name}, with {_size_range(level.sizes)}"
        + (f", nested in {', '.join(level.parents)}" if level.parents else "")
        for name, level in design.levels.items()
    ]
    return [("Rows", f"{design.nobs:,}"), *labelled("Groups", lines)]


def _size_range(sizes: Array) -> str:
    least, most = int(sizes.min()), int(sizes.max())
    return f"{counted(most, 'row')} each" if least == most else f"{least:,} to {most:,} rows"


def design_notes(design: Design) -> Iterator[str]:
    specification, layout, losses = design.specification, design.layout, design.losses
    if losses.rows:
        causes = ", ".join(f"{name} {count:,}" for name, count in losses.by_column.items())
        groups = f" and {counted(losses.groups, 'group')}" if losses.groups else ""
        verb = "were" if groups or losses.rows > 1 else "was"
        yield f"{counted(losses.rows, 'row')}{groups} {verb} dropped for missing values ({causes})."
    yield from _unlagged_note(losses)
    yield from layout.notes
    for outcome in layout.outcomes:
        if outcome.deviation:
            yield (
                f"The equation for {outcome.name} is on deviation scores: it has no intercept, "
                "and a group of n rows gives n - 1 contrasts."
            )
        if outcome.known_variance:
            yield f"The error variances are known, from {specification.known_variance}."
        if outcome.name in design.events:
            other, event = design.events[outcome.name]
            yield f"The event is {outcome.name} = {event}, against {other}."
    if design.time_step:
        step, unit = design.time_step
        length = f"{step:g} {unit}".strip()
        yield f"A lag is a step of {length} in {specification.time}, within {layout.groups}."


def _unlagged_note(losses: MissingCounts) -> Iterator[str]:
    kinds = {"at the start of a group": losses.first_waves, "after a gap": losses.after_gaps}
    if rows := [f"{counted(count, 'row')} {where}" for where, count in kinds.items() if count]:
        short = losses.short_groups
        groups = f" That leaves out {counted(short, 'group')}." if short else ""
        yield f"With no earlier row to lag, {' and '.join(rows)} can only supply lags.{groups}"
