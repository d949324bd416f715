"""The outcomes' distributions, as functions of the linear predictor."""
