"""Screen many pairs of features for correlation that changes with covariates."""
