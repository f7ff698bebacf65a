"""What to do with a screen's hits: refit them with the full model, or export them as a network."""

import json
from typing import Any

import numpy as np
import pandas as pd
from formulae.terms import Term, Variable

from omics_pymc.arguments import whole
from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.parsing import columns_of, parse
from omics_pymc.io.tables import Table, require_columns
from scdeco_pymc.data.dataset import Data, Dataset, common_cells
from scdeco_pymc.fit import CopulaFit
from scdeco_pymc.model import CopulaModel
from scdeco_pymc.priors import Priors
from scdeco_pymc.screening.panel import option_of

_OPTIONS = ("correlation", "donor", "mean", "dropout", "marginals", "depth", "layer")


def refit(
    results: pd.DataFrame,
    counts: Data,
    cells: Table | None = None,
    *,
    top: int = 10,
    priors: Priors = Priors(),  # noqa: B008 (frozen)
    **options: Any,
) -> dict[tuple[str, str], CopulaFit]:
    """Fit `CopulaModel` to the pairs with the smallest p-values.

    Donors get a group effect on the intercept, and on every term that varies within them, in the
    mean, the dropout and the correlation. The pairs were chosen for their large estimates, and a
    refit on the same cells does not undo that selection.

    Parameters
    ----------
    results : DataFrame
        What `screen` returned, or some of its rows. It remembers the screen's options.
    counts, cells
        The data that were screened.
    top : int
    priors : Priors
    **options
        Those of `screen` that describe the model, to replace the remembered ones, and those of
        `CopulaModel.fit`, such as ``sampler`` or ``random_seed``.

    Returns
    -------
    dict
        The fit of each ``(feature1, feature2)``, best pair first.
    """
    require_columns(results, ("feature1", "feature2", "p_value"), "results")
    model = {"marginals": "NB"} | json.loads(results.attrs.get("screen", "{}"))
    model |= {name: options.pop(name) for name in _OPTIONS if name in options}
    if lacking := [name for name in ("correlation", "donor") if name not in model]:
        raise InputError(
            f"results does not remember its screen's {listing(lacking)}, as after a trip through "
            "CSV. Pass refit() the options that screen() was given."
        )
    ranked = results.dropna(subset="p_value").sort_values("p_value", kind="stable")
    pairs = ranked[["feature1", "feature2"]].astype(str).drop_duplicates()
    dataset = Dataset(counts, cells, model.get("layer"), "counts")

    builders = {}  # all of them first, so that bad input is found before any sampling
    for features in pairs.head(whole("top", top, 1)).itertuples(index=False, name=None):
        sources = dataset.locate(features)
        arguments: dict[str, Any] = {
            name: [
                option_of(model.get(name), name, features[k], sources[k].modality, k == 0)
                for k in (0, 1)
            ]
            for name in ("marginals", "depth")
        }
        if None in arguments["marginals"]:
            raise InputError("The screen used a Marginal of your own. Pass it as marginals=.")
        for name in ("correlation", "mean", "dropout"):
            formula = model.get(name) or model["correlation"]
            arguments[name] = _by_donor(formula, model["donor"], dataset, common_cells(sources))
        builders[features] = CopulaModel(
            counts, features, cells=cells, layer=model.get("layer"), priors=priors, **arguments
        )
    return {features: builder.fit(**options) for features, builder in builders.items()}


def _by_donor(formula: str, donor: str | None, dataset: Dataset, ids: pd.Index) -> str:
    if donor is None:
        return formula
    terms = [term for term in parse(formula).common_terms if isinstance(term, Term)]
    table = dataset.covariates([donor, *(c for term in terms for c in columns_of(term))], ids)
    varies = table.groupby(table[donor].to_numpy()).nunique().gt(1).any()
    within = [_spelt(term) for term in terms if varies[columns_of(term)].all()]
    return f"{formula} + ({' + '.join(['1', *within])} | `{donor}`)"


def _spelt(term: Term) -> str:
    parts = term.components
    return ":".join(f"`{p.name}`" if isinstance(p, Variable) else str(p.name) for p in parts)


def edge_list(results: pd.DataFrame, fdr: float = 0.05, term: str | None = None) -> pd.DataFrame:
    """The hits as edges for Cytoscape, Gephi or ``networkx.from_pandas_edgelist``.

    Parameters
    ----------
    results : DataFrame
        What `screen` returned.
    fdr : float
        The largest q-value to keep.
    term : str, optional
        By default every term, so that a pair may have several edges.

    Returns
    -------
    DataFrame
        ``source``, ``target``, ``term``, ``weight`` (the size of the estimate), ``estimate`` and
        ``q_value``, surest first.
    """
    require_columns(results, ("feature1", "feature2", "term", "estimate", "q_value"), "results")
    if isinstance(fdr, bool) or not (isinstance(fdr, int | float) and 0 < fdr <= 1):
        raise InputError(f"fdr is {fdr!r}. Give a rate between 0 and 1, such as 0.05.")
    if term is not None and term not in (terms := list(results["term"].unique())):
        raise InputError(f"results has no term {term!r}. Choose from {listing(terms, most=12)}.")
    hits = results[(results["q_value"] <= fdr) & (term is None or results["term"] == term)]
    edges = hits.rename(columns={"feature1": "source", "feature2": "target"})
    edges = edges.assign(weight=np.abs(edges["estimate"]))
    edges = edges.sort_values(["q_value", "weight"], ascending=[True, False], ignore_index=True)
    return edges[["source", "target", "term", "weight", "estimate", "q_value"]]
