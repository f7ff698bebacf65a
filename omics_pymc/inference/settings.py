"""The checked arguments of a fit."""

import math
import numbers
import os
import secrets
from dataclasses import dataclass

import numpy as np

from omics_pymc.arguments import whole
from omics_pymc.errors import InputError

DEFAULT_MAX_SECONDS = 1200.0


@dataclass(frozen=True)
class Settings:
    """What ``ModelBuilder.fit`` was asked for, with the defaults filled in."""

    sampler: str
    draws: int | None
    tune: int | None
    chains: int
    cores: int
    seed: int
    progressbar: bool
    max_seconds: float

    @classmethod
    def checked(
        cls,
        sampler: str,
        draws: int | None,
        tune: int | None,
        chains: int,
        cores: int | None,
        random_seed: int | np.random.Generator | None,
        progressbar: bool,
        max_seconds: float | None,
    ) -> "Settings":
        """Check the arguments of ``fit``."""
        if isinstance(random_seed, np.random.Generator):
            random_seed = int(random_seed.integers(2**32))
        if max_seconds is None:
            max_seconds = DEFAULT_MAX_SECONDS if draws is None else math.inf
        if not (isinstance(max_seconds, numbers.Real) and max_seconds > 0):
            raise InputError(f"max_seconds is {max_seconds!r}. Give a positive number of seconds.")
        chains = whole("chains", chains, 1)
        return cls(
            sampler,
            None if draws is None else whole("draws", draws, 1),
            None if tune is None else whole("tune", tune, 1),
            chains,
            min(chains, available_cores() if cores is None else whole("cores", cores, 1)),
            secrets.randbits(32) if random_seed is None else whole("random_seed", random_seed, 0),
            bool(progressbar),
            float(max_seconds),
        )

    def generators(self) -> list[np.random.Generator]:
        """Give each chain a stream of its own, so that draws do not depend on the cores."""
        return np.random.default_rng(self.seed).spawn(self.chains)


def available_cores() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
