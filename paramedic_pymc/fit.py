"""The results of an abundance model, as tables."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from omics_pymc.arguments import probability
from omics_pymc.errors import InputError, listing
from omics_pymc.fit import Fit
from omics_pymc.inference.draws import interval, thin
from omics_pymc.io.tables import Table, labels
from paramedic_pymc import differential, new_samples, predictive
from paramedic_pymc.data.anchors import taxon_name
from paramedic_pymc.data.arguments import Tables
from paramedic_pymc.data.inputs import prepare
from paramedic_pymc.qpcr.cells import Recovered
from paramedic_pymc.recovery import FEWEST_DRAWS, Recovery

if TYPE_CHECKING:
    from paramedic_pymc.model import ParamedicModel

MOST_VALUES = 250_000_000  # 2 GB of draws in one array


class ParamedicFit(Fit):
    """A fitted abundance model.

    Tables hold the posterior median as ``estimate``, and an equal-tailed interval of probability
    ``prob``. They summarise the same draws each time.
    """

    builder: "ParamedicModel"

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was dropped, merged or censored."""
        return self.builder.notes

    def concentrations(
        self, groups: Mapping[str, str] | pd.Series | None = None, prob: float = 0.95
    ) -> pd.DataFrame:
        """Every taxon in every sample, in the units of the anchors.

        ``naive`` is the estimate that ignores efficiency, where a sample has one. ``assayed`` says
        whether qPCR measured that cell. ``groups`` maps taxa to, say, genera, whose draws are
        summed; a taxon that it does not name stands alone.
        """
        return self.mark(_concentrations(self._recovery, groups, prob))

    def totals(self, prob: float = 0.95) -> pd.DataFrame:
        """The sum of each sample's concentrations, without spike-ins."""
        everything = dict.fromkeys(self.builder.study.taxa, "total")
        table = _concentrations(self._recovery, everything, prob)
        return self.mark(table.drop(columns=["taxon", "naive", "assayed"]))

    def concentration_draws(
        self, samples: Sequence[str] | None = None, taxa: Sequence[str] | None = None
    ) -> xr.DataArray:
        """Draws of ``mu``, as chain, draw, sample_id, taxon, at 1,000 to 4,000 posterior draws."""
        study, posterior = self.builder.study, self._recovery.posterior
        rows = _positions(study.sample_ids, samples, "samples")
        columns = _positions(study.taxa, taxa, "taxa")
        shape = posterior.sizes["chain"], posterior.sizes["draw"], len(rows), len(columns)
        _limit_size(shape, "Choose fewer with samples= or taxa=.")
        draws = self._recovery.each_sample(lambda _, d: np.exp(d.log_mu[:, columns]), rows)
        coords = {
            "chain": posterior["chain"],
            "draw": posterior["draw"],
            "sample_id": study.sample_ids[rows],
            "taxon": study.taxa[columns],
        }
        attrs = {} if self.converged else {"warning": self.verdict}
        values = np.stack(draws, axis=1).reshape(shape)
        return xr.DataArray(values, coords, tuple(coords), name="mu", attrs=attrs)

    def qpcr_intervals(
        self, kind: str = "quantile", prob: float = 0.95, taxa: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """What one qPCR assay of each taxon would measure in each extract.

        ``kind="wald"`` gives the mean, plus and minus a multiple of the standard deviation, cut
        at 0. For Poisson qPCR that variance is ``mean + sd**2`` of the concentration.
        """
        summaries = {"quantile": interval, "wald": _wald}
        if kind not in summaries:
            raise InputError(f"kind is {kind!r}. Choose from {listing(summaries)}.")
        names = self.builder.study.taxa
        columns, assay = _positions(names, taxa, "taxa"), predictive.Assay(self._recovery)
        return self.mark(
            _by_cell(
                self._recovery,
                names[columns],
                lambda sample, drawn: summaries[kind](
                    assay(sample, drawn.log_mu)[:, columns], prob
                ),
            )
        )

    def discordant(self, threshold: float = 0.5) -> pd.DataFrame:
        """The cells whose reads and qPCR disagree with at least this probability, surest first."""
        if not self.builder.qpcr_model.discordant_share():
            raise InputError("This model has no discordant cells. Fit qpcr_model='robust'.")
        study, cells = self.builder.study, self._recovery.measurements
        table = pd.DataFrame(
            {
                "sample_id": study.sample_ids[cells.cell_sample],
                "taxon": self.builder.layout.taxa[cells.cell_taxon],
                "probability": self._recovery.discordant,
            }
        )
        table = table[table["probability"] >= threshold]
        return self.mark(table.sort_values("probability", ascending=False, ignore_index=True))

    def efficiencies(self, prob: float = 0.95, relative: bool = False) -> pd.DataFrame:
        """Each taxon's sequencing efficiency, spike-ins included, in each batch if there are any.

        ``prior_only`` marks the taxa that nothing measures. The data fix only ratios between the
        others; ``relative=True`` divides by their geometric mean, which shows those ratios.
        """
        posterior, layout = self._posterior, self.builder.layout
        if "e" not in posterior:
            raise InputError("The efficiency-naive model has no efficiencies. Fit efficiency=True.")
        e = posterior["e"]
        if "e_spike_in" in posterior:
            e = xr.concat([e, posterior["e_spike_in"].rename(spike_in="taxon")], "taxon")
        study = self.builder.study
        anchors = study.detected.columns[study.detected.notna().any()]
        if relative:
            measured = e.sel(taxon=anchors) if len(anchors) else e
            e = e / np.exp(xr.ufuncs.log(measured).mean("taxon"))
        e = e.transpose("chain", "draw", "taxon", ...)
        cells = pd.MultiIndex.from_product([labels(e.indexes[dim]) for dim in e.dims[2:]])
        table = cells.to_frame(index=False, name=list(e.dims[2:]))
        table = table.assign(**interval(e.to_numpy().reshape(-1, len(table)), prob))
        dominant = layout.taxa[layout.n_assayed :][: layout.n_dominant]
        return self.mark(
            table.assign(
                assayed=table["taxon"].isin(layout.sequenced[: layout.n_anchors]),
                prior_only=~table["taxon"].isin([*anchors, *dominant]),
            )
        )

    def effects(
        self,
        prob: float = 0.95,
        contrast: differential.Contrast | None = None,
        null_interval: float = differential.NULL_INTERVAL,
    ) -> pd.DataFrame:
        """Log fold changes of absolute abundance, for each taxon and term.

        Parameters
        ----------
        prob : float
        contrast : pair of dicts, optional
            In place of the terms, the change from one setting of covariates to another:
            ``({"diet": "low"}, {"diet": "high"})``.
        null_interval : float
            The largest log fold change that counts as none, between levels or over two standard
            deviations of a number. ``local_fdr`` is the probability that a taxon has no change, or
            one in the other direction. ``q_value`` is its mean over the taxa that are at least as
            certain for that term.
        """
        study = self.builder.study
        return self.mark(
            differential.effects(study, self._posterior, contrast, null_interval, prob)
        )

    def posterior_predictive(self, draws: int = 200) -> xr.DataTree:
        """Replicated ``reads`` and ``qpcr`` beside the observed ones, for ArviZ's checks."""
        _limit_size((draws, self.builder.study.reads.size), "Ask for fewer draws.")
        recovery = Recovery(self.builder, thin(self._posterior, draws), self.run.seed)
        groups = predictive.posterior_predictive(recovery) | {"posterior": recovery.posterior}
        return xr.DataTree.from_dict(groups)

    def predict(
        self,
        counts: Table,
        samples: Table | None = None,
        qpcr: Table | None = None,
        *,
        totals: Table | None = None,
        spike_ins: Table | None = None,
        groups: Mapping[str, str] | pd.Series | None = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """As ``concentrations``, for new samples of the same taxa, without refitting.

        Reads alone say little about a sample's total, so their intervals are wide. Any anchor of
        a kind that the model was fitted with narrows them.
        """
        builder = self.builder
        if totals is not None and not builder.layout.has_totals:
            raise InputError("The model was fitted without totals, so it cannot calibrate them.")
        options = builder.options
        tables = Tables.read(counts, qpcr, samples, totals, spike_ins, options, builder.study)
        study = prepare(tables, options, builder.qpcr_model, builder.study)
        new = builder.for_study(study, builder.layout)
        fitted = thin(self._posterior, FEWEST_DRAWS)
        posterior = new_samples.posterior_for(new, fitted, self.run.seed)
        table = _concentrations(Recovery(new, posterior, self.run.seed), groups, prob)
        table.attrs["notes"] = study.notes
        return self.mark(table)

    @property
    def _posterior(self) -> xr.Dataset:
        posterior, taxa = self.idata["posterior"].to_dataset(), self.builder.study.taxa
        # Selecting copies the draws, and only a literal graph's are in another order.
        return posterior if posterior.indexes["taxon"].equals(taxa) else posterior.sel(taxon=taxa)

    @cached_property
    def _recovery(self) -> Recovery:
        return Recovery(self.builder, self._posterior, self.run.seed)


def _by_cell(
    recovery: Recovery, taxa: pd.Index, summarise: Callable[[int, Recovered], dict[str, np.ndarray]]
) -> pd.DataFrame:
    """A row for each sample and taxon."""
    ids, found = recovery.builder.study.sample_ids, recovery.each_sample(summarise)
    columns = {name: np.concatenate([sample[name] for sample in found]) for name in found[0]}
    cells = {
        "sample_id": ids.repeat(len(taxa)),
        "taxon": taxa[np.tile(np.arange(len(taxa)), len(ids))],
    }
    return pd.DataFrame(cells | columns)


def _concentrations(
    recovery: Recovery, groups: Mapping[str, str] | pd.Series | None, prob: float
) -> pd.DataFrame:
    study = recovery.builder.study
    codes, names = pd.factorize(_group_names(study.taxa, study.assays, groups))
    order = np.argsort(codes, kind="stable")
    starts = np.searchsorted(codes[order], np.arange(len(names)))

    def summed(values: np.ndarray) -> np.ndarray:
        return values if groups is None else np.add.reduceat(values[:, order], starts, axis=1)

    table = _by_cell(recovery, names, lambda _, drawn: interval(summed(np.exp(drawn.log_mu)), prob))
    unmeasured = study.mean_qpcr.reindex(columns=study.taxa).isna().to_numpy(dtype=int)
    return table.assign(
        naive=summed(study.naive().to_numpy()).ravel(), assayed=summed(unmeasured).ravel() == 0
    )


def _group_names(
    taxa: pd.Index,
    assays: Mapping[str, tuple[str, ...]],
    groups: Mapping[str, str] | pd.Series | None,
) -> pd.Index:
    """The group of each taxon. A summed taxon joins the group that all its parts are in."""
    if groups is None:
        return taxa
    given = pd.Series(dict(groups.items())).dropna()
    group = dict(zip(labels(given.index), labels(given), strict=True))
    for members in assays.values():
        if len(shared := {group.get(taxon) for taxon in members}) == 1 and None not in shared:
            group.setdefault(taxon_name(members), shared.pop())
    if not taxa.isin(list(group)).any():
        raise InputError(f"groups names none of the taxa, which are {listing(taxa)}.")
    return pd.Index([group.get(taxon, taxon) for taxon in taxa])


def _wald(draws: np.ndarray, prob: float) -> dict[str, np.ndarray]:
    mean = draws.mean(axis=0)
    margin = special.ndtri((1 + probability("prob", prob)) / 2) * draws.std(axis=0)
    return {"estimate": mean, "lower": np.maximum(mean - margin, 0.0), "upper": mean + margin}


def _positions(known: pd.Index, chosen: Sequence[str] | None, name: str) -> np.ndarray:
    if chosen is None:
        return np.arange(len(known))
    wanted = labels(pd.Index([chosen] if isinstance(chosen, str) else list(chosen)))
    if not len(wanted) or len(unknown := wanted.difference(known)):
        lacking = listing(unknown) if len(wanted) else "nothing"
        raise InputError(f"{name} names {lacking}. Choose from {listing(known)}.")
    return known.get_indexer(wanted)


def _limit_size(shape: Sequence[int], remedy: str) -> None:
    if (size := np.prod(shape, dtype=float)) > MOST_VALUES:
        raise InputError(f"That is {size:,.0f} values, and the limit is {MOST_VALUES:,}. {remedy}")
