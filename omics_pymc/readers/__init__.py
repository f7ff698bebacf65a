"""File formats. Each reader gives a frame that `omics_pymc.tables` then checks."""
