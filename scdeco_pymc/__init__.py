"""How the correlation of single-cell features depends on covariates: scDECO's Gaussian copula."""

import lazy_loader

# The names are listed in __init__.pyi and imported on first use, as importing PyMC is slow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
