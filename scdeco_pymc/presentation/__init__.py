"""Reports and the ``scdeco`` command."""
