"""What is computed from a posterior: concentrations, effects, predictions and checks."""
