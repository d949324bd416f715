"""Generalized maximum entropy."""
