"""Ways in which qPCR measures a concentration."""
