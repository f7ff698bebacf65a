"""The result of sampling: draws, how they were made, and whether to trust them."""

import itertools
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from omics_pymc.inference.diagnostics import MAX_R_HAT, MIN_ESS, diagnose
from omics_pymc.inference.posterior import summary_safe
from omics_pymc.inference.run import Run
from omics_pymc.storage.files import SavedFit, write

if TYPE_CHECKING:
    from omics_pymc.builder import ModelBuilder

MAX_PARETO_K = 0.7
FEW_DIVERGENCES = 5  # or one transition in 1,000, if that is more


class Fit:
    """Posterior draws, with the builder and the run that made them.

    Attributes
    ----------
    builder : ModelBuilder
    idata : xarray.DataTree
        For ArviZ. Its posterior holds every Deterministic, and every free variable but the
        builder's ``coordinates``.
    run : Run
    """

    def __init__(self, builder: "ModelBuilder[Any]", idata: xr.DataTree, run: Run) -> None:
        self.builder = builder
        self.idata = idata.copy()
        self.idata["posterior"] = xr.DataTree(summary_safe(idata["posterior"].to_dataset()))
        self.run = run

    def __repr__(self) -> str:
        run = self.run
        return (
            f"<{type(self).__name__}: {run.chains} chains of {run.draws:,} draws "
            f"by {run.sampler}. {self.verdict}>"
        )

    @property
    def converged(self) -> bool:
        """Whether R-hat <= 1.01 and bulk ESS >= 400 throughout, in a run not cut short.

        NUTS may have at most 5 divergent transitions, or one in 1,000 if that is more. A Laplace
        approximation needs a Pareto k of at most 0.7.
        """
        return not self._faults()

    @property
    def verdict(self) -> str:
        """Whether the fit can be trusted, and if not why, in plain words."""
        run, worst = self.run, self.run.convergence
        if faults := self._faults():
            remedy = "Sample for longer, or try another sampler"
            if run.pareto_k is not None:
                remedy = "Fit again with sampler='metropolis' or 'nuts'"
            elif run.divergences > self._divergences_allowed:
                remedy = "Fit again with sampler='metropolis'"
            text = f"Not converged: {'; '.join(faults)}. Do not rely on these results. {remedy}."
        elif run.pareto_k is not None:
            text = (
                f"The Laplace approximation is adequate: its Pareto k is {run.pareto_k:.2f} "
                f"(at most {MAX_PARETO_K} is needed)."
            )
        else:
            text = (
                f"Converged: the chains agree (largest R-hat {worst.r_hat:.3f}) and every "
                f"parameter has at least {worst.ess_bulk:,.0f} effective draws."
            )
        if 0 < run.divergences <= self._divergences_allowed:
            text += f" A few transitions diverged: {run.divergences} of {run.chains * run.draws:,}."
        return text

    @property
    def sampling_seconds(self) -> float:
        """CPU seconds of initialisation, tuning and drawing over all chains, without compiling."""
        return self.run.sampling_seconds

    def diagnostics(self) -> pd.DataFrame:
        """Tabulate R-hat and effective sample sizes, as ArviZ defines them.

        Returns
        -------
        DataFrame
            ``parameter``, ``r_hat``, ``ess_bulk`` and ``ess_tail``, with a row for each entry of
            the posterior except those that the model holds constant.
        """
        return self.mark(self._diagnostics)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, with its data and settings, to one netCDF file.

        ``omics_pymc.load`` reads it back, and ArviZ opens it directly. An existing file is
        replaced only once the new one is complete.

        Parameters
        ----------
        path : str or path

        Raises
        ------
        OSError
            If the file cannot be written, as on a full disk. The fit can be saved elsewhere.
        """
        write(SavedFit.of(type(self), self.builder, self.idata, self.run), path)

    @classmethod
    def restore(cls, saved: SavedFit) -> Self:
        """Make a fit from a file's contents. A subclass migrates its earlier formats here.

        Parameters
        ----------
        saved : SavedFit
            The draws, the run and the builder's arguments, with their ``format_version``.

        Returns
        -------
        Fit
        """
        return cls(saved.builder(), saved.idata, saved.run)

    def mark(self, table: pd.DataFrame) -> pd.DataFrame:
        """Put a warning on a result table, if the fit has not converged.

        Parameters
        ----------
        table : DataFrame

        Returns
        -------
        DataFrame
            A copy, with a ``warning`` column if one is needed.
        """
        if self.converged:
            return table.copy()
        cause = "interrupted, " if self.run.interrupted else ""
        return table.assign(warning=f"{cause}not converged")

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        tables = []
        for name, draws in self.idata["posterior"].data_vars.items():
            if not draws.size:
                continue
            table = pd.DataFrame(diagnose(draws.values), columns=["r_hat", "ess_bulk", "ess_tail"])
            entries = itertools.product(*(map(str, draws[dim].values) for dim in draws.dims[2:]))
            labels = [f"{name}[{', '.join(entry)}]" if entry else name for entry in entries]
            table.insert(0, "parameter", labels)
            undefined = table["ess_bulk"].isna()
            stuck = name in self.run.sampled and undefined.all() and not self.converged
            tables.append(table if stuck else table[~undefined])
        return pd.concat(tables, ignore_index=True)

    @property
    def _divergences_allowed(self) -> int:
        return max(FEW_DIVERGENCES, self.run.chains * self.run.draws // 1000)

    def _faults(self) -> list[str]:
        run, worst = self.run, self.run.convergence
        stage = "" if run.tuned else " while it was still tuning"
        checks = [
            (run.interrupted, f"the run was interrupted{stage}"),
            (run.out_of_time, f"the run reached its time limit (max_seconds){stage}"),
            (
                worst.r_hat > MAX_R_HAT,
                f"the chains disagree about {worst.r_hat_variable} "
                f"(R-hat {worst.r_hat:.3f}, where at most {MAX_R_HAT} is needed)",
            ),
            (
                worst.ess_bulk < MIN_ESS,
                f"{worst.ess_variable} has only {np.floor(worst.ess_bulk):.0f} effective draws "
                f"of the {MIN_ESS} needed",
            ),
            (
                run.divergences > self._divergences_allowed,
                f"{run.divergences:,} of {run.chains * run.draws:,} transitions diverged, where at "
                f"most {self._divergences_allowed} may, so part of the posterior may be missing",
            ),
        ]
        if run.pareto_k is not None and not run.pareto_k <= MAX_PARETO_K:
            poor = f"Pareto k {run.pareto_k:.2f}, where at most {MAX_PARETO_K} is needed"
            checks.append((True, f"the Laplace approximation is poor ({poor})"))
        return [fault for failed, fault in checks if failed]
