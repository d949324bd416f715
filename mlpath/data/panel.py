"""Lags within groups, which never cross a gap in time."""

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.grouping import Grouping
from mlpath.data.tables import factorize, plain
from mlpath.errors import DataError, listing

# Times this close, beside the longest span, are one time that was rounded in two ways.
_ROUNDING = 1e-5
_FEWEST_WITH_A_LAG = 0.1


class Panel:
    """Each row's wave in its group, counted in the largest step that divides all gaps there.

    New data are counted in the fit's `step` and `unit`.
    """

    def __init__(
        self,
        grouping: Grouping,
        time: pd.Series,
        step: float | None = None,
        unit: str | None = None,
    ) -> None:
        self._earlier: dict[int, Array] = {}
        codes, clocks, self.unit = _read_times(plain(time), unit)
        self.times = Grouping(str(time.name), codes, pd.RangeIndex(len(clocks[0])))
        if unit not in (None, self.unit) and (codes >= 0).any():
            raise DataError(
                f"'{time.name}' must hold the same kind of times as it did in the fit. Convert it."
            )
        self._rows = np.flatnonzero((codes >= 0) & (grouping.codes >= 0))
        groups = grouping.codes[self._rows]
        elapsed = [since_first(ticks[codes[self._rows]], groups, len(grouping)) for ticks in clocks]
        steps = [_common_step(each) for each in elapsed]
        self.step = step or max(steps) or 1.0
        waves = elapsed[int(np.argmax(steps))] / self.step
        if (np.abs(waves - np.round(waves)) > 0.05).any() or waves.max(initial=0) > 2**53:
            raise _irregular(time)
        self.waves = np.full(len(codes), -1)
        self.waves[self._rows] = np.round(waves)
        span = int(self.waves.max(initial=0)) + 1
        if span * max(len(grouping), 1) >= 2**62:
            raise _irregular(time)
        self._keys = pd.Index(groups * span + self.waves[self._rows])
        if not self._keys.is_unique:
            rows = self._rows[self._keys.duplicated()]
            labels = grouping.labels[grouping.codes[rows]].unique()
            raise DataError(
                f"'{time.name}' repeats within {listing(labels)} of '{grouping.name}' (first at "
                f"{time.iloc[rows[0]]}). A lag needs one row per time: remove the repeats, or name "
                "finer groups, such as groups='id:day' if time starts again each day."
            )

    def earlier(self, periods: int) -> Array:
        """The row that lies `periods` steps before each row, or -1."""
        if periods not in self._earlier:
            found = self._keys.get_indexer(self._keys - periods)
            valid = (found >= 0) & (self.waves[self._rows] >= periods)
            rows = self._earlier[periods] = np.full(len(self.waves), -1)
            rows[self._rows[valid]] = self._rows[found[valid]]
        return self._earlier[periods]

    def require_usual_step(self, periods: int, time: str) -> None:
        """Refuse times in which a few odd gaps have made the step so small that lags vanish."""
        later = np.count_nonzero(self.waves >= periods)
        if (found := np.count_nonzero(self.earlier(periods) >= 0)) < _FEWEST_WITH_A_LAG * later:
            raise DataError(
                f"The gaps in '{time}' make a step of {f'{self.step:g} {self.unit}'.strip()}, and "
                f"only {found:,} of {later:,} later rows then have a lag. Number the waves instead."
            )


def initial_values(lagged: Array, unanalysed: Array, waves: Array, groups: Grouping) -> Array:
    """By group, the value of a lag in the first analysed row.

    After a gap, the rows begin again from a value that is `unanalysed`. It tells of the group's
    intercept, but after a short gap it also echoes the errors before it. So it counts half after
    one missed wave, and more as the gap grows; the first value makes up the rest.
    """
    codes, begins = groups.codes, is_first(waves, groups)
    first = np.bincount(codes, lagged * begins)
    if not (unanalysed & ~begins).any():
        return first
    order = np.argsort(codes * (waves.max() + 1) + waves, kind="stable")
    steps = np.empty(len(waves))
    steps[order] = np.diff(waves[order], prepend=0)
    weights = unanalysed * (1 - 1 / np.maximum(steps - 1, 2))
    departures = np.bincount(codes, weights * (lagged - first[codes]))
    return first + departures / np.bincount(codes, unanalysed | begins)


def is_first(waves: Array, groups: Grouping) -> Array:
    return since_first(waves, groups.codes, len(groups)) == 0


def since_first(ticks: Array, groups: Array, count: int) -> Array:
    """Each row's time since the first of its group."""
    first = np.full(count, ticks.max(initial=0))
    np.minimum.at(first, groups, ticks)
    return ticks - first[groups]


def _common_step(elapsed: Array) -> float:
    """The greatest common divisor of whole numbers, or else the least gap; 0 if there is none."""
    times = np.sort(pd.unique(elapsed))
    if (times == np.round(times)).all() and times.max(initial=0) < 2**63:
        return float(np.gcd.reduce(times.astype(np.int64)))
    gaps = np.diff(times)
    return float(gaps[gaps > _ROUNDING * times[-1]].min())


def _read_times(time: pd.Series, unit: str | None) -> tuple[Array, list[Array], str]:
    """Each row's code, the distinct times as numbers on each plausible clock, and their unit."""
    codes, labels = factorize(time)
    if isinstance(labels, pd.PeriodIndex):
        return codes, [labels.asi8], "periods"
    if isinstance(labels, pd.TimedeltaIndex):
        return codes, [labels.total_seconds().to_numpy()], "seconds"
    if pd.api.types.infer_dtype(labels) in ("date", "datetime", "datetime64"):
        return codes, *_read_dates(pd.DatetimeIndex(labels), unit)
    if labels.dtype.kind in "iuf":
        if not np.isfinite(labels).all():
            raise DataError(f"The time column '{time.name}' holds infinity. Set it to missing.")
        return codes, [labels.to_numpy()], ""
    if isinstance(time.dtype, pd.CategoricalDtype) and time.cat.ordered:
        return codes, [time.cat.categories.get_indexer(labels)], "levels"
    raise DataError(
        f"The time column '{time.name}' must hold numbers, dates or ordered categories. Convert "
        "it with pd.to_datetime(), or number the waves."
    )


def _read_dates(dates: pd.DatetimeIndex, unit: str | None) -> tuple[list[Array], str]:
    """Monthly and yearly dates count in months, whatever their days, and others in seconds."""
    local = dates.tz_localize(None)
    months = pd.Index(local.year * 12 + local.month)
    monthly = months.is_unique and (local.day.nunique() == 1 or local.is_month_end.all())
    if unit == "months" or (unit is None and monthly):
        return [months.to_numpy(np.int64)], "months"
    # When summer time starts, daily waves stay even on the wall clock, and hourly ones in UTC.
    clocks = [local] if dates.tz is None else [dates.tz_convert(None), local]
    return [(clock - clock.min()).total_seconds().to_numpy() for clock in clocks], "seconds"


def _irregular(time: pd.Series) -> DataError:
    return DataError(f"The times in '{time.name}' are not evenly spaced. Number the waves instead.")
