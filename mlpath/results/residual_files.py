"""Residual tables and files in HLM2's layout."""

import os
from collections.abc import Sequence

import pandas as pd

from mlpath.errors import DataError
from mlpath.residuals import tables
from mlpath.residuals.variables import group_level_names
from mlpath.residuals.writers import write_tables
from mlpath.results.base import ResultsBase

Keep = str | Sequence[str] | None
Path = str | os.PathLike[str] | None


class ResidualFiles(ResultsBase):
    def level1_residuals(self, keep: Keep = None) -> pd.DataFrame:
        """Tabulate HLM2's level-1 residual file.

        Parameters
        ----------
        keep : str or list of str, optional
            Further columns of `data` or `group_data` to carry along.

        Returns
        -------
        DataFrame
            One row per analysed individual, on the input's index: `l2id`, `l1resid`, `fitval`,
            `sigma`, the model's variables and `keep`. With several equations, an equation's
            columns end in its outcome.

        See Also
        --------
        level2_residuals, write_residuals, plot_residuals

        Examples
        --------
        >>> rows = result.level1_residuals(keep="female")
        >>> rows[["l2id", "l1resid_mathach", "female"]].head(2).round(1)
           l2id  l1resid_mathach  female
        0  1224             -2.1       1
        1  1224              9.8       1
        """
        return tables.level1(self._fit, _names(keep)).table

    def level2_residuals(self, keep: Keep = None, factor: str | None = None) -> pd.DataFrame:
        """Tabulate HLM2's level-2 residual file.

        Parameters
        ----------
        keep : str or list of str, optional
            Further group-level columns to carry along.
        factor : str, optional
            The grouping factor; by default, `groups`.

        Returns
        -------
        DataFrame
            One row per group, sorted by `mdist`: `l2id`, `nj`, `chipct`, `mdist`, `lntotvar`,
            `olsrsvar`, `mdrsvar`, the `eb`, `ol`, `fv`, `ec`, `pv` and `pvc` columns, the
            group-level predictors and `keep`.

        See Also
        --------
        level1_residuals, write_residuals, plot_mahalanobis

        Examples
        --------
        >>> result.level2_residuals().columns[:4].tolist()
        ['l2id', 'nj', 'chipct', 'mdist']
        """
        return tables.level2(self._fit, self._factor(factor), _names(keep)).table

    def write_residuals(
        self, level1: Path = None, level2: Path = None, keep: Keep = None, factor: str | None = None
    ) -> None:
        """Write residual files. If either fails, existing files stay as they were.

        Parameters
        ----------
        level1, level2 : str or path, optional
            The extension sets the format: ``.sav``, ``.dta``, ``.sas``, ``.syc``, ``.txt`` or
            ``.csv``.
        keep : str or list of str, optional
            Further columns. With both files, those that vary within groups go to level 1 alone.
        factor : str, optional
            The grouping factor of the level-2 file; by default, `groups`.

        See Also
        --------
        level1_residuals, level2_residuals

        Examples
        --------
        >>> result.write_residuals(level1="students.csv", level2="schools.sav")
        """
        if level1 is None and level2 is None:
            raise DataError("Give a path for level1, for level2 or for both.")
        names, factor, files = _names(keep), self._factor(factor), []
        if level1 is not None:
            files.append((level1, tables.level1(self._fit, names)))
            names = group_level_names(self._fit.design, factor, names) if level2 else names
        if level2 is not None:
            files.append((level2, tables.level2(self._fit, factor, names)))
        write_tables([(path, each.table, each.labels) for path, each in files])


def _names(keep: Keep) -> list[str]:
    if keep is None:
        return []
    return list(map(str, keep if pd.api.types.is_list_like(keep) else [keep]))
