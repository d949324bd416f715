"""Equations and their columns to the compiled model, before any matrix exists."""
