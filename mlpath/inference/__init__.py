"""Tests of a fit: of its terms, its variances and its structure, and the bootstrap."""
