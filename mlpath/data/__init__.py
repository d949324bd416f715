"""The user's tables to the analysed rows, their groups and their lags."""
