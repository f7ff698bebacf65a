"""PyTensor's settings for a graph that is run by NumPy."""

from contextlib import AbstractContextManager

from pytensor import config


def in_numpy() -> AbstractContextManager[None]:
    """An inner graph, as of softmax, would otherwise wait for the C compiler."""
    return config.change_flags(cxx="", traceback__limit=0)
