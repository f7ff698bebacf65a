"""Cases for the abundance model: each qPCR model, batches, and the default priors' structure."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorLike, TensorVariable
from scipy import special

from calibration.ranks import Case, Values
from omics_pymc import InputError
from paramedic_pymc import ParamedicModel, PoissonQpcr, Priors, RobustQpcr
from paramedic_pymc.data.arrangement import Arrangement, seen
from paramedic_pymc.data.evenness import Evenness
from paramedic_pymc.qpcr.cells import Integral

N_SAMPLES, N_TAXA, N_ASSAYED, DEPTH = 6, 5, 2, 300
SPIKED, DETECTION_LIMIT, ONE_READ, CENTRES = 20.0, 150.0, 6.0, np.array([6.0, 5.5])
IDS = pd.Index([f"s{i}" for i in range(N_SAMPLES)], name="sample_id")
TAXA = [f"t{j}" for j in range(N_TAXA)]
SAMPLES = pd.DataFrame({"case": np.arange(N_SAMPLES) % 2}, IDS)
SUBJECT = np.arange(N_SAMPLES) // 2
UNASSAYED = (np.arange(N_TAXA) >= N_ASSAYED).astype(int)

type Drawn = tuple[ParamedicModel, dict[str, Any]]


@dataclass(frozen=True)
class FixedCentres(Priors):
    """The default priors, but with narrow hyperpriors that are not placed by the data."""

    def log_sd_centre(self) -> TensorLike:
        return pm.Normal("log_sd_centre", -0.2, 0.3)

    def intercept_centre(self, layout: Arrangement, above_beta_0: TensorVariable) -> TensorLike:
        return pm.Normal("beta_0_centre", CENTRES, 0.7, dims="taxon_class")[UNASSAYED]


class CountedTwice(PoissonQpcr):
    """Takes each assayed cell's evidence twice."""

    def integrate(self, *arguments: Any) -> Integral:
        logp, state = super().integrate(*arguments)
        return Integral(2 * logp, state)


PUBLISHED = Priors.published(
    sigma_beta=2.5, sigma_Sigma=1, alpha_sigma=3, alpha_phi=4, beta_phi=0.5, sigma_xi=0.4
)
DEFAULT = FixedCentres(sigma_beta=0.8, sigma_Sigma=0.8, alpha_sigma=3)


def _reads(log_weights: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    reads = rng.multinomial(DEPTH, special.softmax(log_weights, axis=1))
    return pd.DataFrame(reads, IDS, [*TAXA, "spike"][: reads.shape[1]])


def _efficiencies(priors: Priors, count: int, rng: np.random.Generator) -> tuple[float, np.ndarray]:
    sigma_e = np.sqrt(priors.kappa_sigma / rng.gamma(priors.alpha_sigma))
    return sigma_e, rng.normal(0, sigma_e, count)


def published(qpcr_model: Any, rng: np.random.Generator, batches: bool = False) -> Drawn:
    """The published model, with a covariate; or else with two batches and a spike-in."""
    sigma_e, log_e = _efficiencies(PUBLISHED, N_TAXA + batches, rng)
    truth: dict[str, Any] = {
        "beta_0": rng.normal(0, PUBLISHED.sigma_beta, N_TAXA),
        "Sigma": rng.lognormal(0, PUBLISHED.sigma_Sigma, N_TAXA),
        "sigma_e": sigma_e,
    }
    mean = np.tile(truth["beta_0"], (N_SAMPLES, 1))
    if not batches:
        truth["beta_1"] = rng.normal(size=(N_TAXA, 1))
        mean += SAMPLES.to_numpy() @ truth["beta_1"].T
    mu = truth["mu"] = rng.lognormal(mean, np.sqrt(truth["Sigma"]))

    expected = np.tile(mu[:, :N_ASSAYED], (2, 1))  # two replicates of each
    if qpcr_model == "negative_binomial":
        truth["phi"] = rng.gamma(PUBLISHED.alpha_phi, 1 / PUBLISHED.beta_phi, N_SAMPLES)
        phi = np.tile(truth["phi"], 2)[:, None]
        expected = rng.gamma(phi, expected / phi)
    qpcr = pd.DataFrame(rng.poisson(expected), IDS.append(IDS), TAXA[:N_ASSAYED])

    options: dict[str, Any] = {"qpcr_model": qpcr_model, "priors": PUBLISHED}
    if not batches:
        counts = _reads(np.log(mu) + log_e, rng)
        model = ParamedicModel(counts, qpcr, SAMPLES, "~ case", **options)
        return model, truth | {"e": np.exp(log_e)}
    by_batch = rng.normal(log_e, PUBLISHED.sigma_xi, (2, N_TAXA + 1))
    log_amounts = np.log(np.column_stack([mu, np.full(N_SAMPLES, SPIKED)]))
    counts = pd.concat(_reads(log_amounts + by_batch[k], rng).assign(batch=k) for k in range(2))
    spike_ins = pd.DataFrame({"spike": SPIKED}, IDS)
    model = ParamedicModel(counts, qpcr, batch="batch", spike_ins=spike_ins, **options)
    return model, truth | {"xi": np.exp(log_e[:N_TAXA]), "e": np.exp(by_batch.T[:N_TAXA])}


def _effects(
    shared: list[float], scales: list[float], rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    """The effect that taxa share, and each one's own."""
    weights, (none, moderate, large) = rng.dirichlet([10, 2.5, 1]), scales
    none += (moderate - none) * (1 - weights[0]) ** 3
    own = rng.normal(0, rng.choice([none, moderate, large], N_TAXA, p=weights))
    return rng.normal(0, rng.choice(shared, p=[0.4, 0.3, 0.3])), own


def _by_subject(centre: float, sd: float, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Group effects in each sample: those that taxa share, and each one's own."""
    shared = rng.normal(0, np.sqrt(0.1 / rng.gamma(1)), N_SAMPLES // 2)
    own = rng.normal(0, rng.lognormal(rng.normal(centre), sd, N_TAXA), (N_SAMPLES // 2, N_TAXA))
    return shared[SUBJECT], own[SUBJECT]


def default(rng: np.random.Generator, absence: bool = False, totals: bool = False) -> Drawn:
    """Levels and effects, with robust qPCR or else with totals and subjects.

    qPCR has a detection limit, and the first sample has none. Totals go with equal efficiencies,
    as the model keeps them from teaching any.
    """
    unassayed = np.ones(N_TAXA, int) if totals else UNASSAYED
    sigma_e, log_e = _efficiencies(DEFAULT, N_TAXA, rng)
    log_e *= not totals
    spread = rng.lognormal(rng.normal(-0.2, 0.3), DEFAULT.sigma_Sigma / 2, N_TAXA)
    scatter = rng.lognormal(rng.normal(-1, 1.5), 0.7, N_TAXA) * (not totals)
    sd, tau = np.array([spread, scatter]) * spread / np.hypot(spread, scatter)
    shared, own = _effects([0.04, 0.3, 1.5], [0.1, 0.8, 2.5], rng)
    sigma_beta = DEFAULT.sigma_beta * np.where(unassayed * absence, rng.beta(2, 1), 1)
    apparent = rng.normal(rng.normal(CENTRES, 0.7)[unassayed], sigma_beta)
    intercept = apparent - unassayed * (log_e - log_e[0])
    truth = {"beta_0": intercept - (shared + own) / 2, "beta_1": (shared + own)[:, None]}

    design = np.column_stack([np.ones(N_SAMPLES), SAMPLES["case"] - 0.5])
    mean, level = design @ [intercept, own], shared * design[:, 1]
    log_odds = np.full(mean.shape, np.inf)
    if absence:
        common, each = _effects([0.15, 0.5, 1.5], [0.2, 1.2, 4], rng)
        gamma = rng.normal(0, 3, N_TAXA)
        truth |= {"gamma_0": gamma - (common + each) / 2, "gamma_1": (common + each)[:, None]}
        truth["sigma_richness"] = np.sqrt(rng.gamma(3) / 4)
        richness = rng.normal(0, truth["sigma_richness"], (N_SAMPLES, 1))
        log_odds = design @ [gamma, common + each] + richness
    if totals:
        (of_level, of_taxa), (of_richness, of_odds) = (
            _by_subject(*prior, rng) for prior in ((-0.5, 0.5), (0.5, 0.25))
        )
        mean, level = mean + of_taxa, level + of_level
        log_odds += of_odds + of_richness[:, None]

    # Reads do not depend on the levels, so they come first, and the levels follow their evenness.
    log_mu = rng.normal(mean, sd)
    present, afresh = rng.logistic(size=(2, *mean.shape)) < log_odds
    discordant = (rng.random(mean.shape) < RobustQpcr().discordance) & (unassayed == 0)
    discordant[0] = False
    sequenced = np.where(discordant, rng.normal(mean, spread), rng.normal(log_mu, tau))
    if not (readable := np.where(discordant, afresh, present)).any(axis=1).all():
        raise InputError("A sample has nothing to sequence.")
    counts = _reads(np.where(readable, sequenced + log_e, -np.inf), rng)
    crowding, sigma_level = rng.normal(size=2) * [1, absence], np.sqrt(0.5 / rng.gamma(1))
    crowded = crowding @ Evenness.fit(counts, design)(counts, design)
    chance = (
        rng.normal() * np.sqrt(np.mean(crowded**2)) * design[:, 1] / np.linalg.norm(design[:, 1])
    )
    level += crowded + chance + sigma_level * rng.standard_t(4, N_SAMPLES) / np.sqrt(2)
    log_mu += level[:, None]
    truth |= {"Sigma": sd**2, "sigma_level": sigma_level, "crowding": crowding[0]}

    options: dict[str, Any] = {"priors": DEFAULT, "presence": absence, "amounts": "linear"}
    if totals:
        measured = (present * np.exp(log_mu)).sum(axis=1) * np.exp(
            0.2 * rng.standard_t(4, N_SAMPLES)
        )
        options |= {"totals": pd.DataFrame({"total": measured}, IDS), "efficiency": False}
        samples = SAMPLES.assign(subject=[f"p{number}" for number in SUBJECT])
        model = ParamedicModel(
            counts, None, samples, "~ case + (1 | subject)", "poisson", **options
        )
    else:
        scarce = rng.normal(rng.normal(ONE_READ - 6, 3, N_TAXA), 3, mean.shape)
        log_mu = np.where(present, log_mu, scarce)
        readings = rng.lognormal(log_mu[1:, :N_ASSAYED], RobustQpcr().error)
        qpcr = pd.DataFrame(np.maximum(readings, DETECTION_LIMIT), IDS[1:], TAXA[:N_ASSAYED])
        model = ParamedicModel(
            counts, qpcr, SAMPLES, "~ case", detection_limit=DETECTION_LIMIT, **options
        )
        truth |= {"tau": tau, "e": np.exp(log_e), "sigma_e": sigma_e}
        # The data may not choose these here: the anchor that the unassayed taxa's centre is
        # relative to, and the origin of the absent taxa's floor.
        model.arrangement = replace(model.arrangement, reference=0, log_one_read=ONE_READ)
    if len(model.arrangement.rare) or (seen(model.study).sum() < N_SAMPLES / 4).any():
        raise InputError("A taxon that is seldom seen has a prior that the data chose.")
    return model, truth | {"mu": np.exp(log_mu)}


def _quantities(values: Values, model: ParamedicModel) -> Values:
    """The parameters, two samples' concentrations, and functions of several at once.

    The distance from the data is there because a fit that ignored them would otherwise pass. If
    taxa may be absent, only the cells with reads have a concentration in the model.
    """
    study, mu = model.study, values["mu"]
    if len(study.totals):
        compared = mu[..., 1, study.reads.iloc[1].argmax()] / study.totals.iloc[1]
    else:
        compared = mu[..., 1, :N_ASSAYED] / (study.mean_qpcr.to_numpy()[1] + 0.5)
    found = {**values, "distance from the anchor": abs(np.log(compared))}
    if model.presence:
        return found | {"mu": mu[..., range(N_SAMPLES), study.reads.to_numpy().argmax(axis=1)]}
    return found | {
        "mu": mu[..., :2, :],
        "total": mu[..., :2, :].sum(axis=-1),
        "ratio": mu[..., 1, 1:] / mu[..., 1, :1],
    }


def replicate(draw: Any, sampler: str, rng: np.random.Generator) -> tuple[Values, Values]:
    """Simulate a study and fit it."""
    model, truth = draw(rng)
    lengths = (450, 300) if sampler == "nuts" else (1500, 500)
    fit = model.fit(sampler, *lengths, chains=1, random_seed=rng, progressbar=False)
    posterior = fit.idata["posterior"].to_dataset().assign(mu=fit.concentration_draws())
    posterior = posterior.transpose("chain", "draw", "sample_id", "taxon", ...)
    draws = {name: posterior[name].to_numpy()[0] for name in truth}
    return _quantities(truth, model), _quantities(draws, model)


def _case(name: str, draw: Any, sampler: str = "metropolis", wrong: bool = False) -> Case:
    return Case(name, partial(replicate, draw, sampler), wrong)


CASES = [
    _case("robust", default),
    _case("absence", partial(default, absence=True)),
    _case("totals-subjects", partial(default, absence=True, totals=True)),
    _case("poisson", partial(published, "poisson")),
    _case("negative-binomial", partial(published, "negative_binomial")),
    _case("batches", partial(published, "poisson", batches=True)),
    _case("poisson-nuts", partial(published, "poisson"), "nuts"),
    _case("counted-twice", partial(published, CountedTwice()), wrong=True),
]
