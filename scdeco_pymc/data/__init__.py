"""Read features and covariates from tables, AnnData and MuData, and check them."""
