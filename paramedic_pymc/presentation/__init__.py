"""Reports and the ``paramedic`` command."""
