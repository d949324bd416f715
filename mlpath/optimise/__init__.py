"""Newton's method over covariance matrices, for any objective. Knows no model."""
