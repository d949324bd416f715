"""A compiled model with its data: their moments, and the arrays that a likelihood takes."""
