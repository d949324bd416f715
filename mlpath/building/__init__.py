"""From the arguments of `from_formula` to a checked design, stage by stage."""
