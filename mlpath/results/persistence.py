"""Saving, and letting go of the data."""

from typing import Any

from mlpath.effects.completion import prepare_within_models
from mlpath.effects.contextual import between_paths
from mlpath.fitting import Fit
from mlpath.inference.variance_tests import variance_tests
from mlpath.results.base import ResultsBase
from mlpath.storage.archive import Source, write_record
from mlpath.storage.record import to_record


class Persistence(ResultsBase):
    model: Any

    def save(self, path: Source, remove_data: bool = False) -> None:
        """Save the result in a form that every later release opens.

        Parameters
        ----------
        path : str, path or binary file
            An existing file is replaced only once the new one is whole.
        remove_data : bool
            Leave the individual rows out of the file. This result keeps them.

        See Also
        --------
        load, remove_data

        Examples
        --------
        >>> result.save("hsb.mlpath", remove_data=True)
        """
        if self._fit.design.context.objects:
            # The caller's functions may not be there to evaluate the columns again.
            self._prepare_summary()
        write_record(to_record(self._without_data() if remove_data else self._fit), path)

    def remove_data(self) -> None:
        """Drop the individual rows; the summary, tests, effects and new predictions remain.

        See Also
        --------
        save

        Examples
        --------
        >>> light = model.fit()
        >>> light.remove_data()
        >>> str(light.summary()) == str(result.summary())
        True
        """
        self._fit = self._without_data()
        self.model = type(self.model)(self._fit.design)
        self.__dict__.pop("levels", None)

    def _without_data(self) -> Fit:
        self._prepare_summary()
        prepare_within_models(self._fit)
        return self._fit.without_data()

    def _prepare_summary(self) -> None:
        between_paths(self._fit)
        for factor in self._layout.random:
            variance_tests(self._fit, factor)
