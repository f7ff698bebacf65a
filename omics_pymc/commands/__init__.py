"""What the ``paramedic`` and ``scdeco`` commands share.

`options` and `console` are imported by ``--help``, so they import nothing slow.
"""
