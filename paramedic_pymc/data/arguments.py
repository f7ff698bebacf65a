"""What a user gives: the tables, as they were read, and the options that say how to take them."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Self

import pandas as pd

from omics_pymc.errors import InputError
from omics_pymc.io.tables import Table
from paramedic_pymc.data.detection import DetectionLimit
from paramedic_pymc.data.readers import read_study
from paramedic_pymc.data.scales import Amounts, scale_of
from paramedic_pymc.data.study import Study
from paramedic_pymc.data.totals import TotalColumn, chosen_columns


@dataclass(frozen=True)
class Options:
    """The arguments of ``ParamedicModel`` that say how to take the tables."""

    formula: str
    batch: str | None
    assays: dict[str, tuple[str, ...]]
    detection_limit: DetectionLimit
    total_column: TotalColumn
    totals_include_spike_ins: bool
    conversion: str | None
    min_depth: float
    depth: str | float | None
    amounts: Amounts
    incomplete: str


@dataclass(frozen=True, eq=False)
class Tables:
    """A user's tables, read but neither converted nor checked against each other."""

    counts: pd.DataFrame
    qpcr: pd.DataFrame | None
    samples: pd.DataFrame | None
    totals: pd.DataFrame | None
    spike_ins: pd.DataFrame | None
    mocks: pd.DataFrame | None = None

    @classmethod
    def read(
        cls,
        counts: Table,
        qpcr: Table | None,
        samples: Table | None,
        totals: Table | None,
        spike_ins: Table | None,
        options: Options,
        training: Study | None = None,
    ) -> Self:
        """Read each table that was given; for new samples, knowing the ``training`` study."""
        sources = {"qpcr": qpcr, "totals": totals, "spike_ins": spike_ins}
        chosen = options.total_column
        if chosen is not None and totals is None and training is None:
            raise InputError(f"total_column is {chosen!r}, but there is no table of totals.")
        choose = partial(chosen_columns, every=training is None)
        taxa = [taxon for members in options.assays.values() for taxon in members]
        reads, amounts, sheet = read_study(
            counts,
            sources,
            samples,
            keep=() if options.batch is None else (options.batch,),
            columns={} if chosen is None else {"totals": partial(choose, chosen=chosen)},
            logs=[name for name in sources if scale_of(options.amounts, name) == "log10"],
            taxa=taxa if training is None else [*taxa, *training.reads.columns],
        )
        return cls(reads, samples=sheet, **{name: amounts.get(name) for name in sources})

    def as_arguments(self) -> dict[str, object]:
        """The tables by the names of their arguments."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
