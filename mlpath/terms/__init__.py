"""A formula's expressions to labelled columns."""
