"""Taxa that are summed, as into genera."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import labels
from paramedic_pymc.data.anchors import taxon_name
from paramedic_pymc.data.study import Study

type Grouping = Mapping[str, str] | pd.Series


@dataclass(frozen=True, eq=False)
class Groups:
    """The ``names`` of the groups, and for each of a study's taxa the position of its own."""

    names: pd.Index
    codes: np.ndarray

    @classmethod
    def of(cls, study: Study, groups: Grouping) -> Self:
        """A summed taxon joins the group that all its parts are in. One with none stands alone."""
        given = pd.Series(dict(groups.items())).dropna()
        group = dict(zip(labels(given.index), labels(given), strict=True))
        for members in study.assays.values():
            if len(shared := {group.get(taxon) for taxon in members}) == 1 and None not in shared:
                group.setdefault(taxon_name(members), shared.pop())
        if not study.taxa.isin(list(group)).any():
            raise InputError(f"groups names none of the taxa, which are {listing(study.taxa)}.")
        codes, names = pd.factorize(pd.Index([group.get(taxon, taxon) for taxon in study.taxa]))
        return cls(names, codes)

    @classmethod
    def each_alone(cls, study: Study) -> Self:
        """A group for each taxon."""
        return cls(study.taxa, np.arange(len(study.taxa)))

    def sum(self, values: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
        """Sum over each group's taxa, along the last axis."""
        if len(self.names) == len(self.codes):
            return values
        order = np.argsort(self.codes, kind="stable")
        starts = np.searchsorted(self.codes[order], np.arange(len(self.names)))
        return operation.reduceat(values[..., order], starts, axis=-1)
