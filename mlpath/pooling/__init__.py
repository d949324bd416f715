"""The estimators that pool the groups, or keep them apart."""
