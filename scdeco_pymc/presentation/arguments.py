"""The arguments that several of the ``scdeco`` commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from omics_pymc.errors import InputError
from omics_pymc.presentation.options import option

FAMILIES = "PLN, PG, NB, GA, Beta, OIBeta, or with dropout ZIPLN, ZIPG, ZINB, ZIGA, ZIBeta, ZOIBeta"
AS_CORRELATION = "Default: as --correlation, with splines for numbers"
DEPTH = "Sequencing depth, or 'none'. Default: a usual column, else the cells' sums"
EACH = "Give it twice for one for each feature"
SIDES = "Twice for the two sides of the pairs, or as MODALITY=VALUE for each modality"

Data = Annotated[list[Path], typer.Argument(help="Tables joined by cell id, .h5ad or .h5mu.")]
Cells = Annotated[Path | None, option("Covariates, if DATA lacks them.", "Tables", "FILE")]
At = Annotated[Path | None, option("Covariates to report rho at.", "Output", "FILE")]
Marginals = Annotated[tuple[str, str], option(f"Two of {FAMILIES}.", "Model", "A B")]


def one_or_two(given: list[str], name: str) -> Any:
    """An option that was given once for both features, or once for each."""
    if len(given) > 2:
        raise InputError(f"--{name} is given {len(given)} times. Give it once, or once a feature.")
    values = tuple(None if value.lower() == "none" else value for value in given)
    return values if len(values) == 2 else values[0]
