"""A folder's record of the files that the commands wrote there, by which others are told apart."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

RECORD = ".omics-pymc.json"


def unchanged(folder: Path, names: Iterable[str]) -> list[Path]:
    """Those of the named files that are still as a run wrote them."""
    recorded = _read(folder)
    paths = (folder / name for name in names if name in recorded)
    return [path for path in paths if path.is_file() and _digest(path) == recorded[path.name]]


def add(folder: Path, files: Iterable[Path]) -> None:
    """Record files that are about to be moved into the folder."""
    recorded = _read(folder) | {path.name: _digest(path) for path in files}
    (folder / RECORD).write_text(json.dumps(recorded, indent=1))


def _read(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):  # without a sound record, nothing may be replaced
        return {}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
