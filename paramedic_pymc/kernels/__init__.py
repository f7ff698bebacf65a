"""One-dimensional integrals over a cell's log concentration, and draws from its conditional."""
