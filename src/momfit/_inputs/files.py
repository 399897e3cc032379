"""Reads the columns that a fit needs from a CSV, TSV or Parquet file."""

import os
from collections.abc import Sequence
from pathlib import Path

lazy import pandas as pd

from momfit._extras import import_extra
from momfit._inputs.delimited import ENCODING_ADVICE, Columns, Needed, open_text, read_delimited
from momfit._inputs.table import Table


def read_table(
    path: str | os.PathLike[str],
    *,
    needed: Needed,
    labels: Sequence[str] = (),
    separator: str | None = None,
    decimal: str = ".",
    encoding: str = "utf-8-sig",
    skip_rows: int = 0,
) -> Columns:
    """Return the wanted columns by name, or raise a one-line ValueError.

    `needed` receives the header's names and returns the columns to read as float64, with NaN for
    missing values. The columns in `labels` stay as written, or become integers if all spell one;
    only an empty cell is a missing label. Other columns may hold anything.

    Without a `separator`, it is the tab, semicolon, comma or bar that splits the header into the
    most columns. A space stands for any run of white space.
    """
    file = Path(path)
    try:
        if file.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(file, needed, labels)
        with open_text(file, encoding) as stream:
            return read_delimited(stream, needed, labels, separator, decimal, skip_rows)
    except OSError as error:
        problem = f"cannot be read: {error.strerror or error}."
    except UnicodeError:
        problem = f"is not {encoding.removesuffix('-sig')} text. {ENCODING_ADVICE}"
    except ValueError as error:
        problem = str(error)
    raise ValueError(" ".join(f"{file}: {problem}".splitlines()))


def _read_parquet(file: Path, needed: Needed, labels: Sequence[str]) -> Columns:
    import_extra("pyarrow", "cli", "Reading Parquet")
    with file.open("rb") as stream:
        frame = pd.read_parquet(stream, dtype_backend="pyarrow")
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    table = Table(frame, "table")
    columns = {name: table.labels(name) for name in labels}
    numbers = list(needed(table.names))
    try:
        return columns | {name: table.numbers(name) for name in numbers}
    except TypeError as error:
        raise ValueError(error) from None
