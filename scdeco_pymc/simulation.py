"""Simulate cells from the copula model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from omics_pymc.arguments import whole
from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.design import Design
from omics_pymc.io.tables import Table, read_table, require_columns
from scdeco_pymc.arguments import column_name, pair
from scdeco_pymc.data.dataset import mean_offset
from scdeco_pymc.graph.distribution import draw
from scdeco_pymc.graph.margin import COEFFICIENTS
from scdeco_pymc.marginals.base import Marginal
from scdeco_pymc.marginals.families import as_marginals
from scdeco_pymc.marginals.links import CORRELATION, LOGIT

#: The true values of scDECO's vignette, and those that suit a mean on the logit scale.
_VIGNETTE: dict[str, ArrayLike] = {
    "beta1": (1, 0.5),
    "beta2": (1, 1),
    "alpha1": 7,
    "alpha2": 3,
    "tau": (-0.2, 0.3),
}
_RATES: dict[str, ArrayLike] = {"beta": (-0.3, 0.5), "alpha": 8}
_SHARE = (-2, 0.8)


def simulate(
    marginals: str | Marginal | Sequence[str | Marginal] = ("ZINB", "ZIGA"),
    cells: int | Table = 2500,
    *,
    correlation: str = "~ x",
    mean: str | Sequence[str | None] | None = None,
    dropout: str | Sequence[str] = "~ w",
    depth: str | Sequence[str | None] | None = None,
    offset: str | Sequence[str | None] | None = None,
    group_sd: float = 0.3,
    random_seed: int | np.random.Generator | None = None,
    **truth: ArrayLike,
) -> pd.DataFrame:
    """Draw features ``y1`` and ``y2`` from known coefficients; by default, scDECO's vignette.

    Parameters
    ----------
    marginals, correlation, mean, dropout, depth, offset
        As in `CopulaModel`.
    cells : int or table
        Covariates, or a number of cells with ``x ~ N(0, 1)`` and ``w ~ U(-1, 1)``.
    group_sd : float
        The standard deviation of the effects of group terms, such as ``(1 | donor)``.
    random_seed : int or Generator, optional
    **truth
        ``beta1``, ``beta2``, ``eta1``, ``eta2``, ``alpha1``, ``alpha2``, ``tau``, and those of a
        family's extras, such as ``saturation2``. Each has an entry for each term of its formula.

    Returns
    -------
    DataFrame
        ``y1``, ``y2`` and the covariates. ``attrs["truth"]`` maps the rows of `CopulaFit.summary`
        to their true values.

    Examples
    --------
    >>> data = simulate(("NB", "Beta"), 100, tau=(0, 1), random_seed=1)
    >>> list(data.columns), data.attrs["truth"]["tau1"]
    (['y1', 'y2', 'x', 'w'], 1.0)
    """
    rng, families = np.random.default_rng(random_seed), as_marginals(marginals)
    table = _covariates(cells, rng)
    recorded: dict[str, float] = {}
    known: list[str] = []

    def given(name: str, default: ArrayLike) -> np.ndarray:
        known.append(name)
        values = np.atleast_1d(np.asarray(truth.get(name, default), dtype=float))
        if not np.isfinite(values).all():
            raise InputError(f"{name} is {truth[name]!r}. Give finite numbers.")
        return values

    def predictor(name: str, formula: str, default: ArrayLike) -> np.ndarray:
        design = Design.from_formula(formula, table, "cells")
        coefficients = given(name, np.asarray(default)[: len(design.terms)])
        if coefficients.shape != (len(design.terms),):
            raise InputError(
                f"{name} has {coefficients.size} values, but {formula!r} has the terms "
                f"{listing(design.terms, most=12)}. Give {name} a value for each."
            )
        recorded.update({f"{name}{k}": value for k, value in enumerate(coefficients.tolist())})
        linear = design.matrix @ coefficients
        for term in design.groups:
            linear += rng.normal(0, group_sd, len(term.levels))[term.index] * term.values
            recorded[f"{name}_{term.name}_sd"] = group_sd
        return linear

    parameters = []
    for k, family in enumerate(families):
        beta, alpha = (
            _RATES[name] if family.link == LOGIT else _VIGNETTE[f"{name}{k + 1}"] for name in _RATES
        )
        columns = [column_name(pair(v, n)[k], n) for n, v in (("depth", depth), ("offset", offset))]
        require_columns(table, filter(None, columns), "cells")
        shift = mean_offset(table, columns[0], columns[1], family, "cells")
        linear = predictor(f"beta{k + 1}", pair(mean, "mean")[k] or correlation, beta)
        alpha = given(f"alpha{k + 1}", alpha)
        if alpha.size != 1 or alpha[0] <= 0:
            raise InputError(f"alpha{k + 1} is {alpha.tolist()}. Give one positive number.")
        recorded[f"alpha{k + 1}"] = alpha.item()
        own = {
            "mu": family.link.inverse(linear if shift is None else linear + shift),
            "alpha": alpha,
        }
        for share in family.shares:
            name = f"{COEFFICIENTS.get(share, share)}{k + 1}"
            own[share] = LOGIT.inverse(predictor(name, pair(dropout, "dropout")[k], _SHARE))
        parameters.append(own)
    rho = CORRELATION.inverse(predictor("tau", correlation, _VIGNETTE["tau"]))
    if unknown := [name for name in truth if name not in known]:
        raise InputError(f"This model has no {listing(unknown)}, only {listing(known, most=12)}.")

    drawn = draw(families, parameters, rho, (len(table),), rng)
    for k in (1, 0):
        table.insert(0, f"y{k + 1}", drawn[:, k].astype(int if families[k].discrete else float))
    table.attrs["truth"] = recorded
    return table


def _covariates(cells: int | Table, rng: np.random.Generator) -> pd.DataFrame:
    if isinstance(cells, int | np.integer):
        n = whole("cells", cells, 2)
        ids = pd.Index([f"cell{k + 1}" for k in range(n)], name="cell_id")
        return pd.DataFrame({"x": rng.normal(size=n), "w": rng.uniform(-1, 1, n)}, index=ids)
    table = read_table(cells, "cells", id_column="cell_id", require_ids=False)
    if clashing := [name for name in ("y1", "y2") if name in table]:
        raise InputError(f"cells already has {listing(clashing)}. Rename or remove those columns.")
    return table
