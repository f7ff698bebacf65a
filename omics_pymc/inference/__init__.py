"""From a PyMC model to labelled draws, in rounds that go on until the chains converge."""
