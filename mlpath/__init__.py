"""Multilevel path analysis from formula strings."""

from mlpath import datasets
from mlpath.errors import DataError, FormulaError
from mlpath.model import GMEResults, PathModel, PathResults

__version__ = "0.2.0"
__all__ = ["DataError", "FormulaError", "GMEResults", "PathModel", "PathResults", "datasets"]
