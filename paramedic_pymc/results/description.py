"""The data and the model, in words."""

import pandas as pd

from omics_pymc.errors import listing
from paramedic_pymc.data.study import Study
from paramedic_pymc.priors import Priors, PublishedPriors
from paramedic_pymc.qpcr.base import QpcrModel
from paramedic_pymc.qpcr.counts import NegativeBinomialQpcr, PoissonQpcr
from paramedic_pymc.qpcr.robust import RobustQpcr


def of_data(study: Study, scale_sd: float | None, taxonomy: pd.DataFrame | None) -> dict[str, str]:
    """The tables, by topic."""
    topics = {
        "Data": f"{len(study.sample_ids):,} samples, {len(study.taxa):,} taxa",
        "Anchors": _anchors(study, scale_sd),
        "Batches": "none" if study.batches is None else listing(study.batches.categories, 12),
    }
    if study.mocks is not None:
        samples = _count(study.mocks.shares.index.nunique(), "sample")
        topics["Mock communities"] = f"{samples}, with {len(study.mock_taxa):,} of the taxa"
    if taxonomy is not None:
        topics["Taxonomy"] = ", ".join(taxonomy.columns)
    return topics


def of_model(
    study: Study, qpcr_model: QpcrModel, priors: Priors, efficiency: bool, presence: bool
) -> dict[str, str]:
    """The assumptions, by topic. Those that this study has no use for are left out."""
    assayed = bool(len(study.qpcr.columns))
    sentences = [
        _family(priors),
        f"The taxa's mean log concentrations have a standard deviation of "
        f"{'at most ' * (presence and priors.hierarchical)}{priors.sigma_beta:.3g}, and their log "
        f"variances one of {priors.sigma_Sigma:.3g}.",
    ]
    if efficiency:
        sentences.append(
            "The variance of log efficiency is inverse gamma, with shape "
            f"{priors.alpha_sigma:.3g} and scale {priors.kappa_sigma:.3g}."
        )
    if efficiency and study.batches is not None:
        sentences.append(
            f"Between batches, log efficiency has a standard deviation of {priors.sigma_xi:.3g}."
        )
    if assayed and isinstance(qpcr_model, NegativeBinomialQpcr):
        sentences.append(
            f"The size of qPCR's negative binomial is gamma, with shape {priors.alpha_phi:.3g} "
            f"and rate {priors.beta_phi:.3g}."
        )
    return ({"qPCR model": _qpcr(qpcr_model)} if assayed else {}) | {
        "Efficiencies": "vary between taxa" if efficiency else "are all equal",
        "Absence": "a taxon may be absent from a sample" if presence else "no taxon is ever absent",
        "Priors": " ".join(sentences),
    }


def _anchors(study: Study, scale_sd: float | None) -> str:
    if scale_sd is not None:
        return (
            "none. The log change that all taxa share is taken to have a standard deviation of "
            f"{scale_sd:g}, for each term"
        )
    counts = {
        "qPCR assay": len(study.qpcr.columns),
        "spike-in": len(study.spike_ins.columns),
        "measured total": len(study.totals),
    }
    text = ", ".join(_count(count, kind) for kind, count in counts.items() if count)
    if len(kinds := study.total_kinds.categories) > 1:
        text += f" of {len(kinds)} kinds ({listing(kinds)}), of which the first sets the unit"
    return text or "none, so there are only proportions"


def _family(priors: Priors) -> str:
    if type(priors) is Priors:
        return "The default family, with learned centres and shrunken effects."
    if type(priors) is PublishedPriors:
        return "The family of Williamson, Hughes and Willis (2022), centred on one copy per unit."
    return f"Your own, {priors!r}, which may override what follows."


def _qpcr(model: QpcrModel) -> str:
    if type(model) is RobustQpcr:
        return (
            f"lognormal, with an error of {model.error:.3g} in natural logs unless replicates "
            f"teach another; {100 * model.discordance:.3g}% of values are expected to disagree "
            "with the reads"
        )
    names: dict[type, str] = {PoissonQpcr: "Poisson", NegativeBinomialQpcr: "negative binomial"}
    return names.get(type(model), f"your own, {model!r}")


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
