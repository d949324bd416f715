"""Multilevel path analysis from formula strings."""

from mlpath import datasets
from mlpath.errors import DataError, FormulaError
from mlpath.model import PathModel
from mlpath.results import PathResults
from mlpath.results.gme import GMEResults

__version__ = "0.1.0"
__all__ = ["DataError", "FormulaError", "GMEResults", "PathModel", "PathResults", "datasets"]
