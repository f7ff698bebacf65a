"""Open a table file."""

from pathlib import Path

import pandas as pd


def read_file(path: Path, name: str, id_column: str) -> pd.DataFrame:
    """Read a file into a frame whose first column is text."""
    return pd.read_csv(path, converters={0: str})
