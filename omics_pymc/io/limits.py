"""Limits on the size of input."""

from omics_pymc.errors import InputError

MAX_BYTES = 500_000_000  # of a table file, once unpacked
MAX_CELLS = 100_000_000
MAX_ROWS = 5_000_000
MAX_ANNOTATED_BYTES = 32_000_000_000  # of the arrays in a .h5ad or .h5mu file, once unpacked


def check_bytes(size: int, limit: int | None = None) -> None:
    """Refuse a file that holds, or unpacks to, more than the limit."""
    limit = limit or MAX_BYTES
    if size > limit:
        raise InputError(
            f"it holds more than the limit of {limit / 1e6:,.0f} MB, once unpacked. "
            "Save only the rows and columns that you need"
        )


def check_shape(rows: int, columns: float) -> None:
    """Refuse a table that is too large to hold densely."""
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise InputError(
            f"it has {rows:,} rows of {columns:,.0f} columns; the limit is {MAX_ROWS:,} rows and "
            f"{MAX_CELLS:,} values. Save only what you need, or single cells as a sparse .h5ad"
        )
