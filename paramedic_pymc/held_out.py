"""Checking a model on its own data, by hiding one assay at a time."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError
from paramedic_pymc.data.anchors import require_scale

if TYPE_CHECKING:
    from paramedic_pymc.model import ParamedicModel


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
        those where it exists. The interval
        score (Gneiting and Raftery 2007) is the interval's width plus a penalty for each miss,
        so lower is better. A prediction of no copies counts as half the assay's smallest value.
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
    builder: "ParamedicModel", prob: float, fit_options: dict[str, Any]
) -> HeldOut:
    """Refit without each assay, and predict what it measured."""
    study = builder.study
    if not len(study.qpcr.columns):
        raise InputError("There is no assay to leave out. Give the model qpcr.")
    reduced = {
        taxon: replace(study, qpcr=study.qpcr.drop(columns=taxon), limits=study.limits.drop(taxon))
        for taxon in study.qpcr.columns
    }
    for taxon, rest in reduced.items():
        try:
            require_scale(rest)
        except InputError as error:
            raise InputError(f"The assay of {taxon!r} cannot be left out. {error}") from error

    tables = []
    for taxon, rest in reduced.items():
        fit = builder.for_study(rest).fit(**fit_options)
        predicted = fit.qpcr_intervals(prob=prob, taxa=[taxon]).set_index("sample_id")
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
