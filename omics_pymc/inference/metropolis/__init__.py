"""Adaptive Metropolis within Gibbs.

``moves`` describes a scheme, ``probe`` finds which terms of the density each move changes,
``chain`` runs it with ``kernels`` and ``adaptation``, and ``step`` presents it to PyMC.
"""
