"""Data for examples."""

from importlib.resources import as_file, files

import pandas as pd


def load_hsb() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Load High School and Beyond: 7,185 students in 160 schools.

    The 1982 survey is public data of the US National Center for Education Statistics. This is
    Raudenbush and Bryk's subsample, as the R package nlme distributes it.

    Returns
    -------
    students : DataFrame
        `school`, `minority` and `female` (0 or 1), `ses` (socio-economic status) and `mathach`
        (mathematics achievement).
    schools : DataFrame
        `school`, `size` (enrolment), `sector` (1 is Catholic), `pracad` (share on the academic
        track), `disclim` (disciplinary climate), `himinty` (1 is over 40% minority) and
        `meanses` (mean of `ses`).

    Examples
    --------
    >>> students, schools = mlpath.datasets.load_hsb()
    >>> students.shape, schools.shape
    ((7185, 5), (160, 7))
    """
    return _read("hsb_students"), _read("hsb_schools")


def _read(name: str) -> pd.DataFrame:
    with as_file(files(__name__) / f"{name}.csv.gz") as path:
        return pd.read_csv(path)
