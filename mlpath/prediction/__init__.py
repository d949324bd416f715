"""A fit applied to other rows: new data, simulations and transitions."""
