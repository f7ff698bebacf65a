"""Formulas in Bambi's syntax: `parsing` reads one, `coding` evaluates it, `design` holds it."""
