"""What to make of a screen's rows: a network of its hits, and its features in order of change."""

import json

import numpy as np
import pandas as pd
from scipy import special

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import require_columns


def level_column(results: pd.DataFrame) -> list[str]:
    """The column of ``by``, in a list that is empty if the screen had none."""
    by = json.loads(results.attrs.get("screen", "{}")).get("by")
    if by is None and list(results.columns[1:3]) in (["feature1", "feature2"], ["set1", "set2"]):
        by = results.columns[0]  # as after a trip through CSV
    return [by] if by in results and not str(by).startswith("Unnamed") else []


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
        ``q_value``, surest first; then the level of ``by``, if there was one.
    """
    require_columns(results, ("feature1", "feature2", "term", "estimate", "q_value"), "results")
    _check_rate(fdr)
    if term is not None and term not in (terms := list(results["term"].unique())):
        raise InputError(f"results has no term {term!r}. Choose from {listing(terms, most=12)}.")
    hits = results[(results["q_value"] <= fdr) & (term is None or results["term"] == term)]
    edges = hits.rename(columns={"feature1": "source", "feature2": "target"})
    edges = edges.assign(weight=np.abs(edges["estimate"]))
    edges = edges.sort_values(["q_value", "weight"], ascending=[True, False], ignore_index=True)
    return edges[
        ["source", "target", "term", "weight", "estimate", "q_value", *level_column(results)]
    ]


def rank_features(results: pd.DataFrame, fdr: float = 0.05) -> pd.DataFrame:
    """Rank the features whose correlations with the others change most.

    Parameters
    ----------
    results : DataFrame
        What `screen` returned. If that kept only its `top` rows, the ranking is of those.
    fdr : float
        The largest q-value of a discovery.

    Returns
    -------
    DataFrame
        A row for each ``feature`` and ``term``, highest ``score`` first. The score adds up, over
        the feature's ``pairs``, the squared normal scores of their p-values, less their mean and
        over their standard deviation if nothing changed. Pairs are not independent, so it is a
        rank and not a test. ``gains`` and ``losses`` count the ``discoveries`` whose rho moves
        away from 0 and towards it.
    """
    needed = ["feature1", "feature2", "term", "p_value", "q_value", "rho_reference", "rho_level"]
    require_columns(results, needed, "results")
    _check_rate(fdr)
    keys = [*level_column(results), "term"]
    found = results["q_value"] <= fdr
    weaker = results["rho_level"].abs() < results["rho_reference"].abs()
    evidence = pd.DataFrame(
        {
            "score": special.ndtri(np.maximum(results["p_value"], 1e-300) / 2) ** 2 - 1,
            "pairs": results["p_value"].notna(),
            "discoveries": found,
            "gains": found & ~weaker,
            "losses": found & weaker,
        }
    )
    sides = [
        evidence.groupby([results[side].rename("feature"), *(results[key] for key in keys)]).sum()
        for side in ("feature1", "feature2")
    ]
    ranked = pd.concat(sides).groupby(["feature", *keys]).sum().query("pairs > 0").reset_index()
    ranked["score"] /= np.sqrt(2 * ranked["pairs"])
    return ranked.sort_values("score", ascending=False, kind="stable", ignore_index=True)


def _check_rate(fdr: float) -> None:
    if isinstance(fdr, bool) or not (isinstance(fdr, int | float) and 0 < fdr <= 1):
        raise InputError(f"fdr is {fdr!r}. Give a rate between 0 and 1, such as 0.05.")


def row_names(results: pd.DataFrame) -> pd.Series:
    """Each row's pair or sets in words, after its level of ``by``."""
    sides = ["set1", "set2"] if "set1" in results else ["feature1", "feature2"]
    first, second = (results[side].astype("str") for side in sides)
    names = (first + " with " + second).mask(first == second, "within " + first)
    for column in level_column(results):
        prefix = results[column].astype("str") + ": "  # which a module's name has already
        names = prefix + [
            name.replace(start, "") for name, start in zip(names, prefix, strict=True)
        ]
    return names
