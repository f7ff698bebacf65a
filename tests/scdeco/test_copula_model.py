"""CopulaModel: the shared contract, reference posteriors, known truth, results and subclasses."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

from omics_pymc import InputError
from omics_pymc.inference.layout import Layout
from omics_pymc.inference.quadratic import CutLikelihood
from omics_pymc.testing import BuilderContract, mock_fit
from scdeco_pymc import CopulaModel, Priors, simulate

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")

REFERENCE = Path(__file__).parents[1] / "reference" / "copula_r"
FEATURES, VIGNETTE = ("y1", "y2"), {"correlation": "~ x", "dropout": "~ w"}
QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}


def donors(n=1200, count=8):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "donor": rng.choice([f"d{k}" for k in range(count)], n),
            "Group": pd.Categorical(rng.choice(["Pre", "Post"], n), ["Pre", "Post"]),
            "time": rng.uniform(0, 10, n),
            "depth": rng.lognormal(0, 0.4, n),
        }
    )


def logp_at(model, **values):
    """Each term of the log density, by name, at the initial point with some values changed."""
    point = model.initial_point() | values
    terms = model.compile_fn(model.logp(sum=False), mode="FAST_COMPILE")(point)
    return {rv.name: term for rv, term in zip(model.basic_RVs, terms, strict=True)}


class PublishedScheme(CopulaModel):
    def moves(self, model):
        return self.published_moves(model)


class TestContract(BuilderContract):
    @pytest.fixture(scope="class", params=["vignette", "donors"])
    @classmethod
    def builder(cls, request):
        if request.param == "vignette":
            data = simulate(cells=60, random_seed=1)
            return CopulaModel(
                data, FEATURES, ("ZINB", "ZIGA"), **VIGNETTE, priors=Priors.published()
            )
        shape = {
            "correlation": "~ Group + (Group | donor)",
            "dropout": "~ 1",
            "depth": ("depth", None),
        }
        data = simulate(("NB", "ZOIBeta"), donors(80, 3), **shape, random_seed=1)
        return CopulaModel(data, FEATURES, ("NB", "ZOIBeta"), **shape, mean="~ bs(time, df=4)")

    def tables(self, fit):
        ends = fit.builder.cells.iloc[[0]], fit.builder.cells.iloc[[1]]
        own = [fit.summary(), fit.correlation(), fit.contrast(*ends), fit.group_effects()]
        return [*super().tables(fit), *own]


@pytest.mark.parametrize(
    ("name", "builder", "options"),
    [
        ("zinb_ziga", CopulaModel, {"draws": 500}),
        ("zinb_nb", CopulaModel, {"draws": 500}),
        ("ga_zibeta", CopulaModel, {"draws": 500}),
        ("ga_zibeta", CopulaModel, {"sampler": "nuts", "draws": 600, "tune": 150, "chains": 1}),
        ("ga_zibeta", PublishedScheme, {"draws": 2000, "tune": 400, "chains": 1}),
        ("zinb_ziga", CopulaModel, {"sampler": "laplace"}),
    ],
)
def test_posteriors_match_r(name, builder, options):
    expected = pd.read_csv(REFERENCE / f"{name}_posterior.csv", index_col=0)
    data, marginals = REFERENCE / f"{name}_data.csv", name.split("_")
    fit = builder(data, FEATURES, marginals, **VIGNETTE, priors=Priors.published()).fit(
        **options, **QUIET
    )
    assert list(fit.summary().index) == list(expected.index)
    posterior = fit.idata["posterior"]
    for parameter, row in expected.iterrows():
        whole = parameter in posterior
        draws = (
            posterior[parameter] if whole else posterior[parameter[:-1]][..., int(parameter[-1])]
        )
        assert abs(draws.mean() - row["mean"]) < 0.2 * row["sd"], parameter
        assert abs(draws.std() / row["sd"] - 1) < 0.15, parameter


@pytest.fixture(scope="module")
def data():
    return simulate(cells=1000, tau=(-0.2, 0.8), random_seed=3)


@pytest.fixture(scope="module")
def fit(data):
    return CopulaModel(data, FEATURES, ("ZINB", "ZIGA"), **VIGNETTE).fit(**QUIET)


def test_the_default_fit_converges_on_the_truth(data, fit):
    assert fit.converged
    summary, truth = fit.summary(prob=0.999), pd.Series(data.attrs["truth"])
    assert truth[summary.index].between(summary["lower"], summary["upper"]).all()
    assert list(summary.loc[["eta11", "tau0", "tau1"], "term"]) == ["w", "Intercept", "x"]


def test_correlations_and_contrasts_are_those_of_the_draws(fit):
    tau = fit.idata["posterior"]["tau"].to_numpy().reshape(-1, 2)
    rho = np.tanh(tau @ [[1, 1, 1], [2, -1, 2]] / 2)
    table = fit.correlation(pd.DataFrame({"x": [2, -1, 2]}, index=list("abc")), prob=0.5)
    assert list(table.index) == list("abc")
    quantiles = np.quantile(rho, [0.5, 0.25, 0.75], axis=0).T
    np.testing.assert_allclose(table[["estimate", "lower", "upper"]], quantiles)
    np.testing.assert_allclose(fit.correlation_draws({"x": -1}).to_numpy().ravel(), rho[:, 1])
    contrast = fit.contrast({"x": -1}, {"x": 2})
    assert contrast["estimate"].item() == pytest.approx(np.median(rho[:, 0] - rho[:, 1]))
    assert contrast["probability_positive"].item() == 1
    with pytest.raises(InputError, match="no column 'x'"):
        fit.correlation({"time": 1})
    with pytest.raises(InputError, match="2 rows and b has 3"):
        fit.contrast({"x": [0, 1]}, {"x": [0, 1, 2]})


def test_predictive_checks_and_loo(data, fit):
    replicated = fit.posterior_predictive(100)
    zeros = (replicated["posterior_predictive"]["y"] == 0).mean(["chain", "draw", "cell"])
    np.testing.assert_allclose(zeros, (data[list(FEATURES)] == 0).mean(), atol=0.02)
    assert "posterior_predictive" not in fit.idata
    loo = fit.loo(400)
    assert loo.elpd_i.shape == (1000,)
    assert loo.p == pytest.approx(12, abs=4)


def test_alpha_of_sparse_counts_keeps_its_prior_in_the_samplers_coordinates():
    data = simulate("NB", 500, beta1=(-2.5, 0.5), random_seed=1)
    model = CopulaModel(data, FEATURES, "NB").build()
    value = model.rvs_to_values[model["alpha1"]]
    (alpha,) = model.replace_rvs_by_values([model["alpha1"]])
    evaluate = pm.compile([value], [alpha, model.logp([model["alpha1"]])], mode="FAST_COMPILE")
    grid = np.linspace(-15, 12, 271)
    alphas, logp = np.array([evaluate(v) for v in grid]).T
    assert not np.allclose(np.log(alphas), grid)
    above = integrate.cumulative_trapezoid(np.exp(logp), grid, initial=0)
    np.testing.assert_allclose(above, stats.lognorm.sf(alphas, 2.5, scale=3), atol=1e-3)


def test_an_empty_formula_gives_independent_features():
    data = simulate("NB", 50, random_seed=1)
    builder = CopulaModel(
        data, FEATURES, "NB", correlation="~ 0", mean="~ 1", priors=Priors.published()
    )
    found = logp_at(builder.build(), alpha1_log__=0.0, alpha2_log__=0.0)["y"]
    np.testing.assert_allclose(found, stats.nbinom.logpmf(data[list(FEATURES)], 1, 0.5).sum(axis=1))
    assert mock_fit(builder).correlation()["upper"].item() == 0


def test_units_of_features_and_covariates_change_nothing(data):
    other = data.assign(x=1e4 * data["x"] + 3e6, y2=1e-6 * data["y2"])
    fits = [
        CopulaModel(table, FEATURES, ("ZINB", "ZIGA"), **VIGNETTE).fit("laplace", **QUIET)
        for table in (data, other)
    ]
    assert all(fit.converged and fit.run.pareto_k < 0.7 for fit in fits)
    first, second = fits[0].correlation({"x": [0, 1]}), fits[1].correlation({"x": [3e6, 3.01e6]})
    np.testing.assert_allclose(first.drop(columns="x"), second.drop(columns="x"), atol=0.002)


def test_repeated_cells_are_evaluated_once_with_the_same_result():
    shape = {"correlation": "~ Group", "dropout": "~ Group"}
    data = simulate(("ZINB", "NB"), donors(), **shape, random_seed=1).assign(depth=1.0)
    jittered = data.assign(depth=1 + 1e-13 * np.arange(len(data)))
    point = {name: np.array([0.7, -0.4]) for name in ("beta1_scaled", "eta1_scaled", "tau_scaled")}
    models = [
        CopulaModel(table, FEATURES, ("ZINB", "NB"), **shape, depth="depth").build()
        for table in (data, jittered)
    ]
    assert [type(m.logp(m["y"], sum=False)[0].owner.op).__name__ for m in models].count(
        "AdvancedSubtensor"
    ) == 1
    np.testing.assert_allclose(*(logp_at(model, **point)["y"] for model in models), rtol=1e-8)


def test_a_subclass_changes_the_density_and_the_results():
    data = simulate("NB", donors(), correlation="~ Group", random_seed=1)
    extra = np.linspace(-1, 1, len(data))

    class Shifted(CopulaModel):
        def coefficients(self, predictor):
            return pm.Laplace(predictor.name, 0, 1, dims=predictor.dim)

        def linear_predictor(self, predictor):
            shift = {"tau": 1.0, "beta1": extra}.get(predictor.name, 0.0)
            return super().linear_predictor(predictor) + shift

    builder = Shifted(data, FEATURES, "NB", correlation="~ Group")
    plain = CopulaModel(
        data.assign(extra=extra),
        FEATURES,
        "NB",
        correlation="~ Group",
        offset=("extra", None),
        priors=Priors.published(),
    )
    alphas = {"alpha1_log__": 1.0, "alpha2_log__": 1.0}
    expected = logp_at(plain.build(), tau=np.array([1.0, 0.0]), **alphas)["y"]
    np.testing.assert_allclose(logp_at(builder.build(), **alphas)["y"], expected)
    assert mock_fit(builder, 200).correlation({"Group": "Pre"})["estimate"].item() == pytest.approx(
        np.tanh(0.5), abs=0.02
    )


def test_group_effects_have_their_stated_prior_in_any_coordinates():
    shape = {"correlation": "~ Group + (Group | donor)"}
    model = CopulaModel(
        simulate("NB", donors(), **shape, random_seed=1), FEATURES, "NB", **shape
    ).build()
    for name in "beta1_1|donor", "tau_Group[Post]|donor":
        variables = [model[name] / model[f"{name}_sd"], model[f"{name.split('_')[0]}_scaled"]]
        effects, coefficients = pm.draw(variables, 300, random_seed=1, mode="FAST_COMPILE")
        assert stats.kstest(effects.ravel(), "norm").pvalue > 1e-3
        assert abs(np.corrcoef(effects.mean(axis=1), coefficients[:, 0])[0, 1]) < 0.2


def test_donor_effects_widen_the_interval_and_have_rows_of_their_own():
    shape = {"correlation": "~ 1 + (1 | donor)", "mean": "~ 1"}
    truth = {"beta1": 2, "beta2": 2, "tau": 0.8, "group_sd": 0.7}
    data = simulate("GA", donors(800), **shape, **truth, random_seed=2)
    fit = CopulaModel(data, FEATURES, "GA", **shape).fit(chains=2, **QUIET)
    assert (fit.converged, fit.run.sampler) == (True, "guided")
    summary = fit.summary()
    by_nuts = fit.builder.fit("nuts", chains=2, **QUIET).summary()
    width = by_nuts["upper"] - by_nuts["lower"]
    for column, share in ("estimate", 0.05), ("lower", 0.15), ("upper", 0.2):
        assert ((summary[column] - by_nuts[column]).abs() < share * width).all()
    for name in "tau0", "tau_1|donor_sd":
        assert summary.loc[name, "lower"] < data.attrs["truth"][name] < summary.loc[name, "upper"]
    assert summary.loc["tau0", "upper"] - summary.loc["tau0", "lower"] > 2 * 4 * 2 / np.sqrt(800)
    own = data.groupby("donor").apply(lambda cells: cells["y1"].corr(cells["y2"]))
    rho = fit.correlation({"donor": own.index})["estimate"]
    np.testing.assert_allclose(rho, own, atol=0.12)
    assert list(fit.group_effects()["level"]) == list(own.index)
    with pytest.raises(InputError, match="not fitted: 'new'"):
        fit.correlation({"donor": "new"})


def test_the_guides_likelihood_is_the_models_even_for_centred_effects():
    class Centred(CopulaModel):
        def group_effects(self, predictor, term):
            pm.modelcontext(None).add_coord(term.dim, term.levels)
            return pm.Normal(predictor.effect_name(term), 0, 0.1, dims=term.dim)

    shape = {"correlation": "~ time + (0 + time | donor)", "mean": "~ 1"}
    data = simulate("GA", donors(100), **shape, group_sd=0.02, tau=(0, 0), random_seed=2)
    builder = Centred(data, FEATURES, "GA", **shape)
    model = builder.build()
    layout = Layout.of(model, builder.start(model))
    cut = CutLikelihood(model, layout, builder.effect_sizes(model))
    point = layout.split(layout.start + np.random.default_rng(0).normal(0, 0.05, len(layout.start)))
    vector = model.compile_fn(cut.cut, inputs=model.value_vars, mode="FAST_COMPILE")(point)
    assert cut.value(vector) == pytest.approx(logp_at(model, **point)["y"].sum())


def test_a_guide_suits_sparse_counts_whose_effects_the_priors_hold():
    cells = pd.DataFrame({"donor": np.arange(2400) // 300, "Group": ["a", "b"] * 1200})
    truth = {"beta1": (-1, 0), "beta2": (-1, 0), "alpha1": 0.3, "alpha2": 0.3, "tau": (1, 0.5)}
    data = simulate("NB", cells, correlation="~ Group", **truth, random_seed=1)
    builder = CopulaModel(data, FEATURES, "NB", correlation="~ Group + (Group | donor)")
    fit = builder.fit(draws=150, chains=1, **QUIET)
    assert fit.run.sampler == "guided"
    assert fit.idata["sample_stats"]["acceptance_rate"].mean() > 0.7
    assert fit.summary().loc["alpha1", "estimate"] == pytest.approx(0.3, rel=0.25)


def test_nuts_stands_in_where_a_quadratic_would_be_a_poor_guide():
    shape = {"correlation": "~ 1 + (1 | donor)", "mean": "~ 1"}
    truth = {"beta1": 2, "beta2": 2, "tau": 2, "group_sd": 1.5}
    data = simulate("GA", donors(200, 100), **shape, **truth, random_seed=2)
    builder = CopulaModel(data, FEATURES, "GA", **shape)
    assert builder.default_sampler() == "nuts"
    assert builder.fit("guided", draws=20, tune=20, chains=1, **QUIET).run.sampler == "nuts"


def test_a_spline_follows_a_correlation_that_rises_and_falls():
    cells = donors(3000).assign(wave=lambda cells: np.sin(cells["time"] * np.pi / 10))
    data = simulate(
        ("ZOIBeta", "NB"),
        cells,
        correlation="~ wave",
        mean="~ 1",
        dropout="~ 1",
        tau=(-0.8, 2),
        random_seed=1,
    )
    model = CopulaModel(
        data, FEATURES, ("ZOIBeta", "NB"), correlation="~ bs(time, df=4)", mean="~ 1"
    )
    fit, times = model.fit("laplace", **QUIET), np.array([0.5, 2.5, 5, 7.5, 9.5])
    table, true = fit.correlation({"time": times}, 0.999), np.tanh(np.sin(times * np.pi / 10) - 0.4)
    assert ((table["lower"] < true) & (true < table["upper"])).all()
    assert (table["upper"] - table["lower"]).max() < 0.5
    assert fit.summary().loc["saturation10", "estimate"] == pytest.approx(-2, abs=0.2)
