"""The parts of the PyMC model of a pair: predictors, margins and their joint distribution."""
