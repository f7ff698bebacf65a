"""Fit each feature once, and give each cell's score for the latent.

Two features' scores ``h`` and loadings ``r`` estimate their rho in a stratum, to first order, as
``sum(h * h') / sum(r * r')``. For all pairs that is two matrix products.
"""
