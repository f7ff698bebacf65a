"""From files and frames to checked tables."""
