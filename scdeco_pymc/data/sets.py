"""Read sets of features, and match their members to the data."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.limits import check_bytes
from omics_pymc.io.tables import label
from scdeco_pymc.data.dataset import Dataset

#: Members by the name of their set, or the path of a GMT file.
type Sets = Mapping[str, Iterable[str]] | str | PathLike[str]


def read_sets(sets: Sets) -> dict[str, list[str]]:
    """Each set's distinct members."""
    if isinstance(sets, str | PathLike):
        rows = _gmt(Path(sets).expanduser())
    elif isinstance(sets, Mapping) and not any(isinstance(v, str) for v in sets.values()):
        rows = [(label(name), list(members)) for name, members in sets.items()]
    else:
        raise InputError("sets must be a dict of lists of features, or the path of a .gmt file.")
    names = pd.Index([name for name, _ in rows])
    if names.has_duplicates:
        raise InputError(f"sets names {listing(names[names.duplicated()])} twice. Rename one.")
    return {name: list(dict.fromkeys(map(label, members))) for name, members in rows}


def present_members(
    sets: dict[str, list[str]], dataset: Dataset
) -> tuple[dict[str, list[str]], list[str]]:
    """The sets that have two members in the data, with only those; and notes on the rest."""
    members = list(dict.fromkeys(name for own in sets.values() for name in own))
    held = np.any([source.positions(members) >= 0 for source in dataset.measurements], axis=0)
    absent = dict.fromkeys(name for name, found in zip(members, held, strict=True) if not found)
    kept = {name: [m for m in own if m not in absent] for name, own in sets.items()}
    small = [name for name, own in kept.items() if len(own) < 2]
    if len(small) == len(sets):
        raise InputError(
            f"No set has two members in {dataset.name}, whose features are "
            f"{listing(dataset.measurements[0].columns)}. The sets name {listing(members)}."
        )
    notes = [f"{len(absent):,} members of sets are not in the data: {listing(absent)}."] * bool(
        absent
    )
    notes += [f"These sets have fewer than two members there: {listing(small)}."] * bool(small)
    return {name: own for name, own in kept.items() if len(own) >= 2}, notes


def _gmt(path: Path) -> list[tuple[str, list[str]]]:
    """A line holds a name, a description and the members, between tabs."""
    try:
        check_bytes(path.stat().st_size)
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError, InputError) as error:
        raise InputError(f"Cannot read sets from {str(path)!r}: {error}.") from error
    rows = [line.split("\t") for line in lines if line.strip()]
    if short := [row[0] for row in rows if len(row) < 3]:
        raise InputError(
            f"{str(path)!r} is not a GMT file: {listing(short)} lacks a description or members. "
            "Each line holds a name, a description and the members, with tabs between."
        )
    return [(row[0].strip(), [name for name in row[2:] if name.strip()]) for row in rows]
