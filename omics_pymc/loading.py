"""Opening a saved fit."""

from os import PathLike
from typing import Any

from omics_pymc.builder import ModelBuilder
from omics_pymc.fit import Fit
from omics_pymc.storage.files import read


def load(path: str | PathLike[str]) -> Any:
    """Read a fit that ``Fit.save`` wrote, in this release or an earlier one.

    Classes of your own, such as a subclass of a builder, must be defined or imported first: a file
    cannot cause any code outside this distribution to be imported.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Fit
        Of the class that was saved, with its builder rebuilt.

    Raises
    ------
    InputError
        If the file is missing, damaged, not a saved fit, or in a newer format.
    """
    saved = read(path, Fit, ModelBuilder)
    return saved.fit_class.restore(saved)
