"""The record of a run of sampling."""

from dataclasses import dataclass

from omics_pymc.inference.diagnostics import Convergence


@dataclass(frozen=True)
class Run:
    """How a fit's draws were made.

    Attributes
    ----------
    sampler : str
    seed : int
        Repeats the fit when passed as ``random_seed``, whether or not one was given.
    sampled : tuple of str
        The model's free variables.
    chains, tune, draws, thin : int
        Each chain kept ``draws`` draws, one in every ``thin``, after ``tune`` steps of tuning.
    sampling_seconds : float
        CPU seconds of initialisation, tuning and drawing over all chains, without compiling.
    convergence : Convergence
        The worst R-hat and bulk ESS in the posterior.
    interrupted, out_of_time : bool
        Whether a signal (Ctrl-C or SIGTERM), or the time limit, cut the run short.
    tuned : bool
        False if it was cut short while still tuning, so that the draws are not the posterior's.
    divergences : int
        Of NUTS, among the kept draws.
    pareto_k : float or None
        Of the Laplace approximation's importance weights.
    """

    sampler: str
    seed: int
    sampled: tuple[str, ...]
    chains: int
    tune: int
    draws: int
    thin: int
    sampling_seconds: float
    convergence: Convergence
    interrupted: bool = False
    out_of_time: bool = False
    tuned: bool = True
    divergences: int = 0
    pareto_k: float | None = None
