"""The Gaussian likelihood with one grouping factor, from the groups' moments."""
