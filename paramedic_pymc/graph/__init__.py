"""The PyMC graph, part by part. Each part owns its variables, start, moves and draws."""
