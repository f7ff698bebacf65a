"""What reading a table showed that its numbers no longer do.

It travels in the table's ``attrs``, which a saved fit keeps, so that a study is rebuilt the same.
"""

from dataclasses import asdict, dataclass, field
from typing import Self

import pandas as pd

_KEY = "omics_pymc"


@dataclass
class Findings:
    """Of one table.

    Attributes
    ----------
    notes : list of str
        What was left out or filled in.
    limits : dict
        The highest limit that each column states, as in ``<100``.
    from_instrument : bool
        Whether an instrument reported the values as quantities, so that they are not logs.
    """

    notes: list[str] = field(default_factory=list)
    limits: dict[str, float] = field(default_factory=dict)
    from_instrument: bool = False

    @classmethod
    def of(cls, table: pd.DataFrame | None) -> Self:
        """Those that a table carries."""
        carried = cls() if table is None else cls(**table.attrs.get(_KEY, {}))
        return cls(**asdict(carried))  # a copy

    def attach(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table, carrying these findings and nothing else."""
        table = table.copy(deep=False)
        table.attrs = {} if self == Findings() else {_KEY: asdict(self)}
        return table
