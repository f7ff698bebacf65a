"""What both models' plots, reports and commands share.

`options` and `console` are imported by ``--help``, so they import nothing slow.
"""
