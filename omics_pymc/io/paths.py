"""Paths as users write them."""

import re
from os import PathLike
from pathlib import Path

WORKBOOKS = (".xlsx", ".xlsm", ".xls")


def file_and_sheet(source: str | PathLike[str]) -> tuple[Path, str | None]:
    """Expand ``~``, and split the sheet from ``study.xlsx#Plate 2``."""
    path = Path(source).expanduser()
    if book := re.fullmatch(r"(.*\.xls[xm]?)#(.+)", str(path), flags=re.IGNORECASE):
        return Path(book[1]), book[2]
    return path, None
