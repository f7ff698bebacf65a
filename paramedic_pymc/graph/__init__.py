"""The PyMC graph: priors on the community, and two likelihoods that share them."""
