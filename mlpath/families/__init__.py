"""Outcome distributions with their links. The rest of the library asks them, and never names one.

A new family is a module here that `register`s a subclass of `Family`, and its name in the first
import below.
"""

from mlpath.families import binary, poisson  # noqa: F401
from mlpath.families.base import Family
from mlpath.families.gaussian import GAUSSIAN
from mlpath.families.registry import FAMILIES, find_family

__all__ = ["FAMILIES", "GAUSSIAN", "Family", "find_family"]
