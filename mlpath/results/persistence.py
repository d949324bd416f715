"""Saving, loading, and letting go of the data."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from mlpath.design.record import Design
from mlpath.effects.completion import prepare_within_models
from mlpath.effects.contextual import between_paths
from mlpath.errors import DataError
from mlpath.fitting import Fit
from mlpath.results.variances import Variances
from mlpath.storage.archive import Source, read_record, refusing_damage, write_record
from mlpath.storage.record import from_record, to_record
from mlpath.terms.namespace import callers_names


class Persistence(Variances):
    model_class: ClassVar[Callable[[Design], Any]]

    def save(self, path: Source, remove_data: bool = False) -> None:
        """Save the result in a form that every later release opens.

        Parameters
        ----------
        path : str, path or binary file
            An existing file is replaced only once the new one is whole.
        remove_data : bool
            Leave the individual rows out of the file. This result keeps them.
        """
        if self._fit.design.context.objects:
            # The caller's functions may not be there to evaluate the columns again.
            self._prepare_summary()
        write_record(to_record(self._without_data() if remove_data else self._fit), path)

    @classmethod
    def load(cls, path: Source, context: Mapping[str, Any] | None = None) -> Self:
        """Open a saved result. Its formulas can run code, so open only files that you trust.

        Parameters
        ----------
        path : str, path or binary file
        context : mapping, optional
            The functions of your own that the formulas call; by default, the caller's names.

        Returns
        -------
        PathResults
        """
        record, namespace = read_record(path), callers_names(context)
        with refusing_damage(path, KeyError, TypeError):
            if record["maximum_entropy"] is not None:
                raise DataError(f"'{path}' holds a fit_gme() result. Use GMEResults.load().")
            fit = from_record(record, namespace)
        return cls(cls.model_class(fit.design), fit)

    def remove_data(self) -> None:
        """Drop the individual rows; the summary, tests, effects and new predictions remain."""
        self._fit = self._without_data()
        self.model = type(self).model_class(self._fit.design)
        self.__dict__.pop("levels", None)

    def _without_data(self) -> Fit:
        self._prepare_summary()
        prepare_within_models(self._fit)
        return self._fit.without_data()

    def _prepare_summary(self) -> None:
        between_paths(self._fit)
        for factor in self._layout.random:
            self.variance_tests(factor)
