"""The same stages for a Dask DataFrame, whose rows are never gathered."""
