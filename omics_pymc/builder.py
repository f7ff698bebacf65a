"""The base class of models: a few hooks that describe one, and ``fit`` to sample it."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import xarray as xr

from omics_pymc.collector import collecting_seldom
from omics_pymc.errors import InputError, listing
from omics_pymc.fit import Fit
from omics_pymc.inference.interruption import stop_request
from omics_pymc.inference.layout import Layout
from omics_pymc.inference.metropolis.moves import Block, Slide
from omics_pymc.inference.rescue import keeping
from omics_pymc.inference.rounds import Chains, sample
from omics_pymc.inference.run import Run
from omics_pymc.inference.settings import Settings
from omics_pymc.storage.files import write_tree


class ModelBuilder[F: Fit](ABC):
    """Checked data and options, from which a PyMC model is built and fitted.

    A subclass writes ``build``, ``result`` and ``arguments``. The other hooks only make sampling
    faster: every sampler takes its density from the model that ``build`` returns. Neither
    building nor fitting changes the builder.
    """

    samplers: ClassVar[tuple[str, ...]] = ("nuts", "metropolis")
    #: Sweeps of tuning that suit ``moves``, if not the default.
    metropolis_tune: ClassVar[int | None] = None

    @abstractmethod
    def build(self) -> pm.Model:
        """Build a plain PyMC model, with named dims.

        Returns
        -------
        pymc.Model
        """

    @abstractmethod
    def result(self, idata: xr.DataTree, run: Run) -> F:
        """Wrap new draws in a fit, adding variables to the posterior if need be.

        Parameters
        ----------
        idata : xarray.DataTree
            The draws, with the sampler's statistics and the model's data.
        run : Run
            How they were made.

        Returns
        -------
        Fit
        """

    @abstractmethod
    def arguments(self) -> dict[str, object]:
        """Return the constructor keywords that rebuild this builder when a fit is loaded.

        Returns
        -------
        dict
            Of DataFrames, arrays, JSON values and dataclasses, nested in any way.
        """

    def start(self, model: pm.Model) -> dict[str, np.ndarray]:
        """Choose initial values.

        Parameters
        ----------
        model : pymc.Model
            From ``build``.

        Returns
        -------
        dict
            Values of some free variables, by name and on their own scale.
        """
        return {}

    def moves(self, model: pm.Model) -> Sequence[Block | Slide] | None:
        """Describe the Metropolis scheme.

        Variables that no block covers get blocks of their own.

        Parameters
        ----------
        model : pymc.Model
            From ``build``.

        Returns
        -------
        sequence of Block and Slide, or None
            None is one joint block, started at the Laplace fit.
        """
        return None

    def coordinates(self, model: pm.Model) -> Collection[str]:
        """Name the free variables that serve only the sampler, and stay out of the posterior.

        Deterministics then hold what they mean, so that a saved fit does not depend on them.

        Parameters
        ----------
        model : pymc.Model
            From ``build``.

        Returns
        -------
        collection of str
        """
        return ()

    def default_sampler(self) -> str:
        """Name the sampler that serves this model best.

        Returns
        -------
        str
            One of ``samplers``.
        """
        return "nuts"

    def nuts_options(self) -> dict[str, Any]:
        """Adjust NUTS to this model.

        Returns
        -------
        dict
            Keywords for ``nutpie.sample``, such as ``target_accept`` or ``tune``.
        """
        return {}

    def effect_sizes(self, model: pm.Model) -> dict[str, float]:
        """Name the group effects, for the sampler ``"guided"``.

        Parameters
        ----------
        model : pymc.Model
            From ``build``.

        Returns
        -------
        dict
            The rough size of each Deterministic that holds effects along one dimension.
        """
        return {}

    @collecting_seldom()
    def fit(
        self,
        sampler: str | None = None,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        random_seed: int | np.random.Generator | None = None,
        progressbar: bool = True,
        *,
        max_seconds: float | None = None,
    ) -> F:
        """Sample the posterior.

        Ctrl-C or SIGTERM stops sampling and returns the draws so far, in a fit that is not
        ``converged``. An error after sampling holds the draws as its ``idata``, and names a file
        with a copy.

        Parameters
        ----------
        sampler : str, optional
            One of ``samplers``. By default, the one that serves this model best.
        draws : int, optional
            Draws in each chain. By default the chains go on until they converge, for at most
            20,000 NUTS draws (fewer in very wide models) or 200,000 Metropolis sweeps.
        tune : int, optional
            Steps of tuning in each chain. The default suits the sampler and the model.
        chains : int
        cores : int, optional
            By default, all of them. The draws do not depend on it.
        random_seed : int or Generator, optional
            The seed that was used is ``fit.run.seed``.
        progressbar : bool
        max_seconds : float, optional
            Wall-clock limit on sampling: by default 20 minutes, or none if ``draws`` is given.

        Returns
        -------
        Fit
            The one that ``result`` makes.

        Raises
        ------
        InputError
            If an argument is not valid.
        """
        sampler = self.default_sampler() if sampler is None else sampler
        if sampler not in self.samplers:
            raise InputError(f"sampler is {sampler!r}. Choose from {listing(self.samplers)}.")
        settings = Settings.checked(
            sampler, draws, tune, chains, cores, random_seed, progressbar, max_seconds
        )
        model = self.build()
        if discrete := [model.values_to_rvs[value].name for value in model.discrete_value_vars]:
            raise InputError(
                f"fit() samples continuous variables only, and the model has {listing(discrete)}. "
                "Sum them out, or pass build() to pm.sample."
            )
        layout = Layout.of(model, self.start(model))
        prepare = partial(self._chains, model, layout, settings)
        try:
            idata, run = sample(model, layout, prepare, settings, self.coordinates(model))
            with stop_request(), keeping(lambda: idata):
                return self.result(idata, run)
        except BaseException as error:
            if "idata" in vars(error):
                error.add_note(_set_aside(vars(error)["idata"]))
            raise

    def _chains(self, model: pm.Model, layout: Layout, settings: Settings) -> Chains:
        # Each sampler has slow imports of its own.
        if settings.sampler == "metropolis":
            from omics_pymc.inference.metropolis.chains import MetropolisChains

            return MetropolisChains(
                model, layout, settings, self.moves(model), self.metropolis_tune
            )
        if settings.sampler == "laplace":
            from omics_pymc.inference.approximate import LaplaceChains

            return LaplaceChains(model, layout, settings)
        if settings.sampler == "guided":
            from omics_pymc.inference.guided import GuidedChains

            with suppress(NotImplementedError):
                guided = GuidedChains(model, layout, settings, self.effect_sizes(model))
                if guided.adequate:
                    return guided
        from omics_pymc.inference.nuts import NutsChains

        chains = NutsChains(model, layout, settings, self.nuts_options())
        chains.stand_in = "nuts"
        return chains


def _set_aside(idata: xr.DataTree) -> str:
    """Write draws to a file, as an error may end the program, and say how to get them."""
    in_memory = "The draws are kept as this error's idata (at a prompt, sys.last_exc.idata)"
    try:
        path = Path(tempfile.mkdtemp(prefix="omics-pymc-")) / "draws.nc"
        write_tree(idata, path)
    except (OSError, ValueError, TypeError) as error:
        return f"{in_memory}. They could not be written to a file: {error}"
    return f"{in_memory}, and in {path} for arviz.from_netcdf."
