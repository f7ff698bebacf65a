"""Checking a model on its own data, by hiding one assay at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from paramedic_pymc.data.anchors import require_scale, taxon_name
from paramedic_pymc.data.study import Study


class HeldOut(pd.DataFrame):
    """Predictions of hidden qPCR values, per extract, with a row for each value.

    The columns are ``sample_id``, ``taxon``, ``observed``, ``estimate``, ``lower``, ``upper``,
    ``naive``, ``reads``, ``detected`` and ``prob``, the intervals' probability.
    """

    @property
    def _constructor(self) -> type["HeldOut"]:
        return HeldOut

    def summary(self) -> pd.DataFrame:
        """Score each assay, then all together, in natural logs.

        Only values that were detected and have reads count, and for the naive estimate only
        those where it exists. The interval score (Gneiting and Raftery 2007) is the interval's
        width plus a penalty for each miss, so lower is better. A prediction of no copies counts as
        half the assay's smallest value.

        Returns
        -------
        DataFrame
            ``taxon``, ``cells``, ``coverage``, ``rmse``, ``naive_rmse`` and ``interval_score``.
        """
        rows = pd.DataFrame(self[self["detected"] & (self["reads"] > 0)])
        half = (
            self["observed"].where(self["observed"] > 0).groupby(self["taxon"]).transform("min") / 2
        )
        naive = np.log(rows["naive"].where(rows["naive"] > 0))
        observed, estimate, lower, upper = (
            np.log(rows[column].where(rows[column] > 0, half[rows.index]))
            for column in ("observed", "estimate", "lower", "upper")
        )
        miss = np.maximum(lower - observed, 0) + np.maximum(observed - upper, 0)
        scores = pd.DataFrame(
            {
                "coverage": miss == 0,
                "rmse": (estimate - observed) ** 2,
                "naive_rmse": (naive - observed) ** 2,
                "interval_score": upper - lower + 2 * miss / (1 - rows["prob"]),
            }
        )
        parts = [*scores.groupby(rows["taxon"], sort=False), ("all assays", scores)]
        table = pd.DataFrame([{"taxon": name, "cells": len(p), **p.mean()} for name, p in parts])
        table[["rmse", "naive_rmse"]] **= 0.5
        if "warning" in self:
            warnings = self.groupby("taxon")["warning"].first().dropna()
            table["warning"] = table["taxon"].map({**warnings, "all assays": "not all converged"})
        return table


def leave_one_assay_out(
    study: Study,
    assays: str | Sequence[str] | None,
    predict: Callable[[Study, str], pd.DataFrame],
    prob: float,
) -> HeldOut:
    """Have ``predict`` refit without each of some assays, and tabulate it beside the truth."""
    reduced = {
        taxon: replace(study, qpcr=study.qpcr.drop(columns=taxon), limits=study.limits.drop(taxon))
        for taxon in _chosen(study, assays)
    }
    for taxon, rest in reduced.items():
        try:
            require_scale(rest)
        except InputError as error:
            raise InputError(f"The assay of {taxon!r} cannot be left out. {error}") from error

    tables = []
    for taxon, rest in reduced.items():
        predicted = predict(rest, taxon).set_index("sample_id")
        observed = study.qpcr[taxon].dropna()
        table = predicted.loc[observed.index]
        table.insert(1, "observed", observed.to_numpy())
        naive = rest.naive()[taxon] / np.exp(study.log_conversion)
        tables.append(
            table.assign(
                naive=naive[observed.index].to_numpy(),
                reads=study.sample_reads[taxon][observed.index].to_numpy(dtype=int),
                detected=observed.to_numpy() > study.limits[taxon],
                prob=prob,
            )
        )
    return HeldOut(pd.concat(tables).reset_index())


def _chosen(study: Study, assays: str | Sequence[str] | None) -> list[str]:
    """The assayed taxa that the user names, by assay or by taxon."""
    taxa = list(study.qpcr.columns)
    if not taxa:
        raise InputError("There is no assay to leave out. Give the model qpcr.")
    known = {assay: taxon_name(members) for assay, members in study.assays.items()}
    known = {name: taxon for name, taxon in known.items() if taxon in taxa} | {t: t for t in taxa}
    names = taxa if assays is None else [assays] if isinstance(assays, str) else list(assays)
    if (unknown := [name for name in names if name not in known]) or not names:
        named = listing(unknown) if names else "nothing"
        raise InputError(f"assays names {named}. Choose from {listing(known)}.")
    return list(dict.fromkeys(known[name] for name in names))
