"""A screen's checked input, and its cells in the populations that are screened one by one."""

import hashlib
import json
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.parsing import formula_columns
from omics_pymc.io.tables import Table
from scdeco_pymc.arguments import column_name
from scdeco_pymc.data.dataset import Data, Dataset, common_cells, mean_offset, measured_sparse
from scdeco_pymc.data.depth import AUTO, empty_cells
from scdeco_pymc.marginals.families import FAMILIES
from scdeco_pymc.screening.experiment import Experiment, checked_design, group_codes
from scdeco_pymc.screening.hypotheses import Hypothesis, hypotheses, require_donors
from scdeco_pymc.screening.margins.base import Features
from scdeco_pymc.screening.pairs import Crossed, Pairs
from scdeco_pymc.screening.panel import Panel

#: The options that describe the model, which results remember, and those that choose pairs.
MODEL = dict.fromkeys(("mean", "dropout", "marginals", "layer", "by")) | {"depth": AUTO}
CHOICES = dict.fromkeys(("features", "against", "pairs"))

#: Among more than `MANY_FEATURES`, one that is 0 in all but fewer cells than this is left out.
FEWEST_DETECTIONS, MANY_FEATURES = 20, 50

_FOLDS = 10
_OWN_COLUMNS = ("feature1", "feature2", "set1", "set2", "term", "status", "reference", "rho", "se")


@dataclass(frozen=True, eq=False)
class Population:
    """The cells of one level of ``by``, or all cells, with what can be tested among them."""

    inputs: "Inputs"
    number: int
    level: str | None
    cells: np.ndarray  # positions in `Inputs.cells`, in the experiment's order
    experiment: Experiment
    hypotheses: list[Hypothesis]
    pairs: Pairs
    detections: np.ndarray  # of each feature, the cells in which it is not 0

    @property
    def table(self) -> pd.DataFrame:
        """The cells' covariates, in the experiment's order."""
        return self.inputs.cells.iloc[self.cells]

    def features(self, members: np.ndarray) -> Features:
        """Some features of one kind."""
        inputs, kind = self.inputs, self.inputs.panel.kind_of[members[0]]
        values, marginal, depth, total = inputs.features[kind]
        rows = np.searchsorted(np.flatnonzero(inputs.panel.kind_of == kind), members)
        depth = None if depth is None else depth[self.cells]
        return Features(values[rows][:, self.cells], marginal, depth, total)

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """Put the level of ``by`` in front of some results."""
        if self.level is not None:
            table.insert(0, self.inputs.options["by"], self.level)
        return table


class Inputs:
    """The data and the options of `screen`, read and checked.

    Attributes
    ----------
    options : dict
    panel : Panel
    cells : DataFrame
        The covariates.
    features : list of Features
        For each of the panel's kinds, in the order of `cells`.
    notes : list of str
        What was left out, in words.
    left_out : dict
        The same, as lists of ``"annotations"``, ``"features"`` and ``"levels"`` of ``by``.
    """

    def __init__(
        self,
        counts: Data,
        cells: Table | None,
        *,
        correlation: str,
        donor: str | None,
        **options: Any,
    ) -> None:
        if unknown := options.keys() - MODEL.keys() - CHOICES.keys():
            raise InputError(f"There is no option {listing(unknown)}. Those of screen() apply.")
        self.options = options = (
            MODEL | CHOICES | options | {"correlation": correlation, "donor": donor}
        )
        formulas = list(filter(None, (options[key] for key in ("correlation", "mean", "dropout"))))
        grouping = list(filter(None, (column_name(options[key], key) for key in ("donor", "by"))))
        columns = [column for formula in formulas for column in formula_columns(formula)] + grouping
        if options["by"] in _OWN_COLUMNS:
            raise InputError(f"by is {options['by']!r}, as a column of the results is. Rename it.")

        dataset = Dataset.of(counts, cells, options["layer"], "counts")
        self.panel = panel = Panel.of(dataset, options, columns + _named(options["depth"]))
        ids = common_cells([kind.source for kind in panel.kinds])
        depths = list(dict.fromkeys(kind.depth for kind in panel.kinds if kind.depth))
        self.cells, self._name = dataset.covariates(columns + depths, ids), dataset.covariates_name
        for formula in formulas:
            checked_design(formula, self.cells, self._name)
        for column in grouping:
            group_codes(self.cells, column, self._name)

        self.notes: list[str] = []
        self.left_out: dict[str, Any] = {
            "annotations": panel.annotations,
            "features": [],
            "levels": {},
        }
        if panel.annotations:
            self.note(
                f"These columns describe cells, so are not screened: {listing(panel.annotations)}. "
                "Name any that is a feature in features=."
            )
        self._empty, note = empty_cells(self.cells)
        if note:
            self.note(note)
        self.features = [self._read(number) for number in range(len(panel.kinds))]

    def _read(self, number: int) -> Features:
        source, marginal, column = self.panel.kinds[number]
        names = self.panel.names[self.panel.kind_of == number].tolist()
        mean_offset(self.cells[~self._empty], column, None, marginal, self._name)  # checks depths
        values = measured_sparse(source, names, self.cells.index, marginal)
        if column is None:
            return Features(values, marginal, None, None)
        depth = pd.to_numeric(self.cells[column]).to_numpy(float)
        counted = (depth % 1 == 0).all() and (depth >= np.ones(len(names)) @ values).all()
        return Features(values, marginal, depth, column if counted else None)

    def note(self, text: str) -> None:
        """Say what was left out, and keep that for the results."""
        self.notes.append(text)
        warnings.warn(text, skip_file_prefixes=(__file__.rpartition("screening")[0],), stacklevel=2)

    def populations(self, joint: bool | None, folds: bool = False) -> Iterator[Population]:
        """Lay out each level of ``by`` that can be screened.

        With ``joint=None`` nothing is tested. With `folds`, independent cells are dealt into
        groups that stand in for donors.
        """
        by, found = self.options["by"], False
        codes, levels = group_codes(self.cells, by, self._name)
        for code, level in enumerate(levels if by else [None]):
            try:
                population = self._population(code, level, codes == code, joint, folds)
            except InputError as error:
                if by is None:
                    raise
                self.left_out["levels"][level] = str(error)
                self.note(f"{by} {level!r} is not screened. {error}")
                continue
            found = True
            yield population
        if not found:
            level, reason = next(iter(self.left_out["levels"].items()))
            raise InputError(f"No level of {by!r} can be screened. In {level!r}: {reason}")

    def _population(
        self, code: int, level: str | None, chosen: np.ndarray, joint: bool | None, folds: bool
    ) -> Population:
        chosen = chosen & ~self._empty
        table, donor = self.cells[chosen], self.options["donor"]
        if folds and donor is None:
            donor, table = "fold of cells", table.assign(**{"fold of cells": _folds(table.index)})
        experiment = Experiment.of(table, self.options, donor, self._name)
        tested = [] if joint is None else hypotheses(experiment, table, joint)
        require_donors(experiment, tested, donor)
        cells = np.flatnonzero(chosen)[experiment.order]

        used, detections = (
            np.bincount(cells, minlength=len(chosen)).astype("f4"),
            np.empty(len(self.panel.names)),
        )
        for number, (values, *_) in enumerate(self.features):
            seen = sparse.csr_array((values.data != 0, values.indices, values.indptr), values.shape)
            detections[self.panel.kind_of == number] = seen @ used
        pairs, scarce = self.panel.pairs, detections < FEWEST_DETECTIONS
        notes = list(experiment.notes)
        if isinstance(pairs, Crossed) and len(scarce) > MANY_FEATURES and scarce.any():
            names = self.panel.names[scarce].tolist()
            if not len(pairs := pairs.only(~scarce)):
                raise InputError(f"No pair has two features seen in {FEWEST_DETECTIONS} cells.")
            self.left_out["features"] += names if level is None else [[level, n] for n in names]
            notes.append(
                f"{len(names):,} features are left out, as they are seen in fewer than "
                f"{FEWEST_DETECTIONS} cells: {listing(names)}."
            )
        for note in notes:
            self.note(note if level is None else f"In {self.options['by']} {level!r}: {note}")
        return Population(self, code, level, cells, experiment, tested, pairs, detections)

    def record(self) -> dict[str, Any]:
        """The ``attrs`` of results: the options, the depths used, and what was left out."""
        remembered = {name: self.options[name] for name in ("correlation", "donor", *MODEL)}
        depths: dict[str, list[str | None]] = {}
        for kind in self.panel.kinds:
            depths.setdefault(kind.source.modality or kind.source.name, []).append(kind.depth)
        return {
            "screen": json.dumps(remembered, default=_spelling),
            "depth": {key: list(dict.fromkeys(columns)) for key, columns in depths.items()},
            "left_out": self.left_out,
            "notes": self.notes,
        }

    def fingerprint(self, *further: object) -> str:
        """A digest of everything that a screen's rows depend on."""
        marginals = [(k.marginal.name, vars(k.marginal), k.depth) for k in self.panel.kinds]
        levels = [list(getattr(kind, "categories", ())) for kind in self.cells.dtypes]
        words = (version("omics-pymc"), self.record()["screen"], self.panel.names.tolist())
        digest = hashlib.sha256(repr((words, marginals, levels, further)).encode())
        arrays = [pd.util.hash_pandas_object(self.cells).to_numpy(), self.panel.kind_of]
        arrays += vars(self.panel.pairs).values()
        for values, *_ in self.features:
            arrays += [values.data, values.indices, values.indptr]
        for array in arrays:
            digest.update(np.ascontiguousarray(array))
        return digest.hexdigest()[:16]


def _folds(ids: pd.Index) -> np.ndarray:
    """Deal cells into groups by their ids, so that the order of rows does not matter."""
    count = int(np.clip(len(ids) // 100, 3, _FOLDS))
    return np.argsort(np.argsort(pd.util.hash_array(ids.to_numpy(object)))) % count


def _named(depth: Any) -> list[str]:
    given = depth.values() if isinstance(depth, Mapping) else depth
    columns = given if isinstance(depth, Mapping | list | tuple) else [depth]
    return [column for column in columns if isinstance(column, str)]


#: What results remember of a user's `Marginal`, which `refit` must be given again.
OWN_MARGINAL = "a Marginal of your own"


def _spelling(option: Any) -> Any:
    if isinstance(option, Mapping):
        return dict(option)
    return option.name if option in FAMILIES.values() else OWN_MARGINAL
