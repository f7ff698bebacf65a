"""The collapsed likelihood and the recovered concentrations, against the model written out.

One sample with few reads is small enough for plain Monte Carlo: draw every latent variable from
its prior, and weigh it by the multinomial and qPCR densities.
"""

import math
from itertools import pairwise

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

from omics_pymc.inference.draws import OverDraws
from omics_pymc.inference.layout import Layout
from paramedic_pymc import NegativeBinomialQpcr, ParamedicModel, PoissonQpcr, RobustQpcr, simulate
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.qpcr.counts import _log_binomial
from paramedic_pymc.results.fitted import Fitted
from paramedic_pymc.results.recovery import Recovery

ID = pd.Index(["s"], name="sample_id")
COUNTS = pd.DataFrame({"a": [5], "b": [1], "c": [0], "d": [3], "spike": [2]}, ID)
TWO_RUNS = pd.DataFrame(
    {"a": [4, 1], "b": [0, 1], "c": [0, 0], "d": [1, 2], "spike": [1, 0], "plate": ["x", "y"]},
    ID.repeat(2),
)
REPLICATES = pd.DataFrame({"a": [7, 5], "b": [4, 2], "c": [2, 0]}, ID.repeat(2))
ROBUST = {"qpcr_model": RobustQpcr(error=0.4, discordance=0.2), "detection_limit": 2.5}
CASES = {
    "poisson replicates": {"qpcr_model": PoissonQpcr()},
    "negative binomial replicates": {"qpcr_model": NegativeBinomialQpcr()},
    "robust, censored and partly censored": ROBUST,
    "robust, a missing value": ROBUST | {"qpcr": REPLICATES.iloc[:1].assign(b=np.nan)},
    "spike-in and conversion": ROBUST
    | {
        "spike_ins": pd.DataFrame({"spike": [5.0]}, ID),
        "samples": pd.DataFrame({"per_gram": [2.0]}, ID),
        "conversion": "per_gram",
    },
    "two batches": {"qpcr_model": PoissonQpcr(), "counts": TWO_RUNS, "batch": "plate"},
    "absence": ROBUST | {"presence": True},
    "absence, a zero with no qPCR": {
        "qpcr_model": PoissonQpcr(),
        "qpcr": REPLICATES.assign(c=np.nan),
        "presence": True,
    },
}
LOCAL = ("reads_per_copy", "apparent_level", "run_depth")


def evaluate(model, values, draws, tensors):
    posterior = as_posterior(model, values, draws)
    given = [posterior[variable.name].values[0] for variable in model.free_RVs]
    return OverDraws(model.free_RVs, tensors)(given)


def as_posterior(model, values, draws):
    """A posterior of one chain, in which a value without a leading axis is repeated."""
    variables = {}
    for name, value in values.items():
        dims = model.named_vars_to_dims.get(name, ())
        shape = (1, draws, *(len(model.coords[dim]) for dim in dims))
        variables[name] = (("chain", "draw", *dims), np.broadcast_to(value, shape))
    return xr.Dataset(variables, {dim: list(labels) for dim, labels in model.coords.items()})


def parameter_values(model, seed):
    """Values of the free variables near which the data are plausible, and their Deterministics."""
    rng = np.random.default_rng(seed)
    centres = {"abundance": 1.3, "log_spread": -0.3, "log_scatter": -0.7, "phi": 1.5}
    centres |= {"qpcr_variance": -1.5, "level_variance": -1.0, "absent_floor": -1.0}
    centres |= {"sigma_beta_share": -1.5, "prevalence": 1.2}
    values = {}
    for variable in model.free_RVs:
        value = rng.normal(
            centres.get(variable.name, 0.0), 0.35, variable.shape.eval(mode="FAST_COMPILE")
        )
        values[variable.name] = np.exp(value) if model.rvs_to_transforms[variable] else value
    found = evaluate(model, values, 1, model.deterministics)
    return values, {d.name: value[0] for d, value in zip(model.deterministics, found, strict=True)}


def written_out(builder, free, named, n=600_000):
    """Prior draws of the log concentrations, and the log likelihood of each."""
    rng, study, taxa = np.random.default_rng(0), builder.study, builder.arrangement.taxa
    mean = named["beta_0"] + named["sigma_level"] * rng.standard_t(4, (n, 1)) / np.sqrt(2)
    sd, tau = np.sqrt(named["Sigma"]), named.get("tau", 0.0)
    log_mu = rng.normal(mean, sd)
    extract = log_mu - study.log_conversion
    sequenced = rng.normal(extract, tau)
    measured = taxa.isin(study.qpcr.dropna(axis=1).columns)
    fresh = rng.random(mean.shape) < measured * builder.qpcr_model.discordant_share()
    sequenced[fresh] = rng.normal(mean - study.log_conversion, np.hypot(sd, tau))[fresh]

    present = np.ones(mean.shape, bool)
    if builder.presence:
        chance = special.expit(named["gamma_0"] + free["richness"])
        present, afresh = rng.random((2, *mean.shape)) < chance
        sequenced[~np.where(fresh, afresh, present)] = -300
        scarce = rng.normal(np.append(free["absent_floor"], [0, 0]), 3, mean.shape)
        log_mu = np.where(present, log_mu, np.where(measured, scarce, np.nan))
        extract = log_mu - study.log_conversion

    logp = np.zeros(n)
    for run, (_, reads) in enumerate(study.reads.iterrows()):
        e = named["e"] if study.batches is None else named["e"][:, study.batches.codes[run]]
        weights, columns = np.exp(sequenced) * e, list(taxa)
        if "e_spike_in" in named:
            spike = 5.0 * named["e_spike_in"] * rng.lognormal(0, np.exp(free["log_scatter"][0]), n)
            weights, columns = np.column_stack([weights, spike]), [*taxa, "spike"]
        logp += np.log(weights / weights.sum(axis=1, keepdims=True)) @ reads[columns].to_numpy()
    for (_, taxon), value in study.qpcr.stack().dropna().items():
        x, error = extract[:, taxa.get_loc(taxon)], named.get("sigma_qpcr", 0.4)
        if isinstance(builder.qpcr_model, PoissonQpcr):
            logp += stats.poisson.logpmf(value, np.exp(x))
        elif "phi" in free:
            logp += stats.nbinom.logpmf(value, free["phi"], free["phi"] / (free["phi"] + np.exp(x)))
        elif value <= 2.5:
            logp += stats.norm.logcdf(np.log(2.5), x, error)
        else:
            logp += stats.norm.logpdf(np.log(value), x, error)
    return log_mu, logp


def collapsed(model, free, n=3000):
    """Importance draws of the per-sample variables, and the log weight of each."""
    names = [name for name in LOCAL if name in free]
    points = stats.qmc.Halton(len(names), rng=0).random(n)
    proposal = stats.t(3, 0, 0.7)
    draws = proposal.ppf(points)
    values = free | {name: draws[:, [k]] for k, name in enumerate(names)}
    level = model["apparent_level"]
    terms = [p.sum() for p in (*model.potentials, pm.logp(level.owner.clone().outputs[1], level))]
    logp = sum(evaluate(model, values, n, terms))
    return values, logp - proposal.logpdf(draws).sum(axis=1)


@pytest.mark.parametrize("case", CASES)
def test_collapsing_changes_nothing(case):
    builder = ParamedicModel(
        **({"counts": COUNTS, "qpcr": REPLICATES, "presence": False} | CASES[case])
    )
    model = builder.build()
    gaps = []
    for seed in range(3):
        free, named = parameter_values(model, seed)
        log_mu, literal = written_out(builder, free, named)
        values, weights = collapsed(model, free)
        gaps.append(special.logsumexp(literal) - special.logsumexp(weights))
    assert np.ptp(gaps) < 0.05  # equal likelihoods, up to a constant

    chosen = np.random.default_rng(1).choice(len(weights), 4000, p=special.softmax(weights))
    found = evaluate(model, values, len(weights), model.deterministics)
    values |= {
        variable.name: part for variable, part in zip(model.deterministics, found, strict=True)
    }
    hidden = list(builder.coordinates(model))
    posterior = as_posterior(model, values, len(weights)).isel(draw=chosen).drop_vars(hidden)
    study, arrangement = builder.study, builder.arrangement
    arrangement = Arrangement.restored(study, arrangement.constants())
    graph = builder.stored_graph(study, arrangement)
    fitted = Fitted(study, arrangement, builder.qpcr_model, graph, posterior, seed=0)
    (drawn,) = Recovery(fitted).each_sample(lambda _, drawn: drawn)

    # The written-out model gives an absent taxon a concentration only where qPCR measures it.
    unmeasured = ~study.taxa.isin(study.qpcr.dropna(axis=1).columns)
    drawn = np.where(np.isinf(drawn.log_sequenced) & unmeasured, np.nan, drawn.log_mu)
    drawn, weight = drawn[:, study.taxa.get_indexer(arrangement.taxa)], special.softmax(literal)
    np.testing.assert_allclose(np.isnan(drawn).mean(axis=0), weight @ np.isnan(log_mu), atol=0.03)
    known = np.ma.masked_invalid(log_mu)
    mean = np.ma.average(known, 0, weight)
    sd = np.sqrt(np.ma.average((known - mean) ** 2, 0, weight))
    np.testing.assert_allclose((np.nanmean(drawn, axis=0) - mean) / sd, 0, atol=0.08)
    np.testing.assert_allclose(np.nanstd(drawn, axis=0) / sd, 1, atol=0.06)


def test_the_literal_graph_is_the_published_likelihood():
    builder = ParamedicModel(
        TWO_RUNS, REPLICATES, qpcr_model="poisson", batch="plate", presence=False
    )
    model, taxa = builder.build(collapse=False), list(builder.arrangement.taxa)
    free, named = parameter_values(model, seed=0)
    point = {
        model.rvs_to_values[rv].name: np.log(free[rv.name])
        if model.rvs_to_transforms[rv]
        else free[rv.name]
        for rv in model.free_RVs
    }
    variables = [model[name] for name in ("reads", "qpcr", "log_mu")]
    logp = model.compile_fn(
        model.logp(variables),
        inputs=model.value_vars,
        mode="FAST_COMPILE",
        on_unused_input="ignore",
    )

    (log_mu,), reads = free["log_mu"], TWO_RUNS[taxa].to_numpy()
    shares = special.softmax(log_mu + np.log(named["e"].T), axis=1)
    expected = (
        stats.multinomial.logpmf(reads, reads.sum(axis=1), shares).sum()
        + stats.poisson.logpmf(REPLICATES, np.exp(log_mu[:3])).sum()
        + stats.norm.logpdf(log_mu, named["beta_0"] + free["level"], np.sqrt(named["Sigma"])).sum()
    )
    assert logp(point) == pytest.approx(expected)


@pytest.mark.parametrize("copies", [3, 10**7 - 1, 10**7, 10**15])
def test_the_negative_binomials_coefficient_is_exact_at_any_size(copies):
    sizes = [1, 2, 30, 5000]
    found = _log_binomial(np.full(4, float(copies)), pt.as_tensor(np.array(sizes, float)))
    exact = [math.log(math.comb(copies + size - 1, size - 1)) for size in sizes]
    np.testing.assert_allclose(found.eval(mode="FAST_COMPILE"), exact, rtol=1e-10, atol=1e-7)


def test_a_vast_size_of_negative_binomial_qpcr_is_improbable():
    data = simulate(6, 4, 2, beta_0_mean=18, random_seed=1)
    builder = ParamedicModel(data.counts, data.qpcr, qpcr_model="negative_binomial")
    model = builder.build()
    layout = Layout.of(model, builder.start(model))
    logp, point = model.compile_logp(mode="FAST_COMPILE"), layout.split(layout.start)
    heights = [logp(point | {"phi_log__": np.full(6, x)}) for x in (10.0, 20.0, 50.0, 250.0)]
    assert all(later < earlier or not np.isfinite(later) for earlier, later in pairwise(heights))
