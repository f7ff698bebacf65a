"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018).

Draw parameters from the prior and data from those, fit the data, and rank each true value among
its posterior draws. If the likelihood, the priors and the sampler are all right, ranks are uniform.
The data come from the manual's equations in NumPy and SciPy, and share no code with the graphs
but for the evenness of reads, which is a covariate.
"""
