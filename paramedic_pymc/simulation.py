"""Simulated studies with known truth."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from omics_pymc.errors import InputError, listing

_QPCR_MODELS = ("robust", "poisson", "negative_binomial")


@dataclass(frozen=True, eq=False)
class Simulation:
    """Tables to fit, and the truth behind them.

    Attributes
    ----------
    counts, qpcr, totals : DataFrame
        What was measured, by sample id. With batches, ``counts`` has a ``batch`` column.
    samples : DataFrame
        ``case`` (0 or 1) and ``subject``.
    mu : DataFrame
        The true concentrations, sample by taxon.
    taxa : DataFrame
        The true ``beta_0``, ``beta_1`` (the effect of ``case`` where present), efficiency ``e``,
        ``prevalence``, ``gamma_1`` (the effect on the log odds of presence), and ``change``: the
        log fold change of mean concentration, which ``effects()`` estimates.
    """

    counts: pd.DataFrame
    qpcr: pd.DataFrame
    totals: pd.DataFrame
    samples: pd.DataFrame
    mu: pd.DataFrame
    taxa: pd.DataFrame


def simulate(
    n_samples: int = 30,
    n_taxa: int = 20,
    n_assayed: int = 5,
    *,
    beta_0_mean: float = 10.0,
    sigma_beta: float = 2.0,
    Sigma: float = 1.0,
    sigma_e: float = 0.5,
    depth: tuple[int, int] = (10_000, 100_000),
    qpcr_model: str = "poisson",
    phi: float = 10.0,
    effects: ArrayLike = 0.0,
    load_sd: float = 0.0,
    n_subjects: int | None = None,
    subject_sd: float = 0.0,
    n_batches: int = 1,
    sigma_xi: float = 0.3,
    total_sd: float = 0.2,
    prevalence: ArrayLike = 1.0,
    presence_effects: ArrayLike = 0.0,
    subject_presence_sd: float = 0.0,
    random_seed: int | np.random.Generator | None = None,
) -> Simulation:
    """Simulate from the published model, or from its extensions.

    Taxa are numbered from the most abundant down, and the first ``n_assayed`` are assayed.

    Parameters
    ----------
    n_samples, n_taxa, n_assayed : int
    beta_0_mean, sigma_beta : float
        The distribution of the taxa's mean log concentrations.
    Sigma : float
        The variance of log concentration between samples.
    sigma_e : float
        The standard deviation of log efficiency between taxa.
    depth : pair of int
        The range of reads in a run.
    qpcr_model : str
        "poisson"; "negative_binomial", of size ``phi``; or "robust", where log qPCR has an error
        of 0.2 and log efficiency scatters by 0.4 from cell to cell.
    effects : number, or one for each taxon
        Log fold changes in the samples with ``case`` 1, which alternate within each subject.
    load_sd : float
        The standard deviation of a log level that all taxa of a sample share.
    n_subjects : int, optional
        By default each sample has its own.
    subject_sd : float
        The standard deviation of each taxon's log concentration between subjects.
    n_batches : int
        Every sample is sequenced in each, with log efficiencies that vary by ``sigma_xi``.
    total_sd : float
        The error of the log of a measured total.
    prevalence : number, or one for each taxon
        The chance that a taxon is present in a sample with ``case`` 0. Where it is absent, its
        concentration is 0.
    presence_effects : number, or one for each taxon
        Log odds ratios of presence in the samples with ``case`` 1.
    subject_presence_sd : float
        The standard deviation of each taxon's log odds of presence between subjects.
    random_seed : int or Generator, optional

    Returns
    -------
    Simulation

    Examples
    --------
    >>> simulate(n_samples=4, n_taxa=6, n_assayed=2, random_seed=0).qpcr.shape
    (4, 2)
    """
    if not (n_samples >= 1 and n_batches >= 1 and 0 <= n_assayed <= n_taxa and n_taxa >= 1):
        raise InputError(
            "Simulate at least one sample, taxon and batch, and at most n_taxa assays."
        )
    if qpcr_model not in _QPCR_MODELS:
        raise InputError(f"qpcr_model is {qpcr_model!r}. Choose from {listing(_QPCR_MODELS)}.")
    beta_1 = _by_taxon("effects", effects, n_taxa)
    gamma_1 = _by_taxon("presence_effects", presence_effects, n_taxa)
    prevalence = _by_taxon("prevalence", prevalence, n_taxa)
    if not ((prevalence > 0) & (prevalence <= 1)).all():
        raise InputError("prevalence must be above 0, and at most 1.")
    spreads = sigma_beta, Sigma, sigma_e, load_sd, subject_sd, subject_presence_sd, sigma_xi
    if min(*spreads, total_sd) < 0:
        raise InputError("A standard deviation or variance is negative. Give 0 or more.")
    rng = np.random.default_rng(random_seed)
    ids = _names("s", n_samples).rename("sample_id")
    taxa = _names("taxon_", n_taxa).rename("taxon")
    n_subjects = n_subjects or n_samples
    subject, case = np.arange(n_samples) * n_subjects // n_samples, np.arange(n_samples) % 2

    beta_0 = np.sort(rng.normal(beta_0_mean, sigma_beta, n_taxa))[::-1]
    mean = beta_0 + case[:, None] * beta_1 + rng.normal(0, load_sd, (n_samples, 1))
    mean += rng.normal(0, subject_sd, (n_subjects, n_taxa))[subject]
    mu = rng.lognormal(mean, np.sqrt(Sigma))
    e = rng.lognormal(0, sigma_e, n_taxa)

    (own,) = rng.spawn(1)  # so that absence leaves all other draws as they are
    log_odds = special.logit(prevalence) + own.normal(0, subject_presence_sd, (n_subjects, n_taxa))
    mu *= own.logistic(size=mu.shape) < log_odds[subject] + case[:, None] * gamma_1
    if len(empty := ids[~mu.any(axis=1)]):
        raise InputError(f"Every taxon is absent from {listing(empty)}. Raise prevalence.")
    before, after = (special.expit(log_odds + step).mean(axis=0) for step in (0, gamma_1))
    truth = {"beta_0": beta_0, "beta_1": beta_1, "e": e, "prevalence": prevalence}
    truth |= {"gamma_1": gamma_1, "change": beta_1 + np.log(after / before)}

    sequenced = mu * rng.lognormal(0, 0.4 * (qpcr_model == "robust"), mu.shape)
    runs = []
    for batch in range(1, n_batches + 1):
        weight = sequenced * e * rng.lognormal(0, sigma_xi * (n_batches > 1), n_taxa)
        depths = rng.integers(*depth, n_samples, endpoint=True)
        reads = rng.multinomial(depths, weight / weight.sum(axis=1, keepdims=True))
        run = pd.DataFrame(reads, ids, taxa.rename(None))
        runs.append(run.assign(batch=batch) if n_batches > 1 else run)

    assayed = mu[:, :n_assayed]
    if qpcr_model == "negative_binomial":
        assayed = rng.gamma(phi, assayed / phi)
    if qpcr_model == "robust":
        qpcr = assayed * rng.lognormal(0, 0.2, assayed.shape)
    else:
        qpcr = rng.poisson(assayed)
    return Simulation(
        counts=pd.concat(runs),
        qpcr=pd.DataFrame(qpcr, ids, taxa[:n_assayed].rename(None)),
        totals=pd.DataFrame({"total": rng.lognormal(np.log(mu.sum(axis=1)), total_sd)}, ids),
        samples=pd.DataFrame({"case": case, "subject": _names("p", n_subjects)[subject]}, ids),
        mu=pd.DataFrame(mu, ids, taxa),
        taxa=pd.DataFrame(truth, taxa),
    )


def _by_taxon(name: str, values: ArrayLike, n_taxa: int) -> np.ndarray:
    if np.shape(values) not in ((), (n_taxa,)):
        raise InputError(f"{name} has shape {np.shape(values)}. Give one number, or {n_taxa}.")
    return np.broadcast_to(np.asarray(values, dtype=float), n_taxa)


def _names(prefix: str, count: int) -> pd.Index:
    return pd.Index([f"{prefix}{number:0{len(str(count))}}" for number in range(1, count + 1)])
