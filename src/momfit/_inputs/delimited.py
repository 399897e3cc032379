"""Reads delimited text with pandas.

One call reads a file whose wanted columns hold plain numbers. Any other is read again as text, in
which a cell becomes a number only if it spells one beyond doubt, and an error can give its line.
"""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np
lazy import pandas as pd

from momfit._inputs.cells import MISSING, explain_number, parse_number
from momfit._inputs.messages import brief, suggest_column
from momfit._typing import Floats

type Needed = Callable[[tuple[str, ...]], Iterable[str]]
type Columns = dict[str, Any]
type Places = dict[str, int]  # of some columns, by name

ENCODING_ADVICE = "If it is text, pass its --encoding, such as cp1252 or utf-16."
_HEADER_ADVICE = (
    "If the header is on a later line, pass --skip-rows; if it is split wrongly, pass --sep."
)
_SEPARATORS = ("\t", ";", ",", "|")
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


class _Text(io.TextIOWrapper):
    """Refuses null characters, at which pandas would cut a cell short."""

    def read(self, size: int | None = -1, /) -> str:
        text = super().read(size)
        if "\0" in text:
            raise ValueError(f"holds null characters. {ENCODING_ADVICE}")
        return text


def open_text(file: Path, encoding: str) -> TextIO:
    # A pipe can be read only once.
    stream = file.open("rb") if file.is_file() else io.BytesIO(file.read_bytes())
    try:
        return _Text(stream, encoding)
    except LookupError:
        stream.close()
        raise ValueError(f"--encoding {brief(encoding)} is unknown. Try cp1252.") from None


def read_delimited(
    stream: TextIO,
    needed: Needed,
    labels: Sequence[str],
    separator: str | None,
    decimal: str,
    skip_rows: int,
) -> Columns:
    """As `read_table`."""
    if decimal not in (".", ","):
        raise ValueError(f"--decimal must be '.' or ','; got {brief(decimal)}.")
    sheet = _find_header(stream, separator, skip_rows)
    # Read as rows, the header keeps its repeated names and limits the length of the next row.
    top = sheet.read(header=None, nrows=2, dtype=object, na_filter=False)
    names = tuple([name.strip() for name in top.iloc[0]])
    if len(top) < 2:
        raise _no_rows(names)
    try:
        wanted = list(needed(names))
    except ValueError as error:
        raise ValueError(f"{error} The header is {brief(list(names))}. {_HEADER_ADVICE}") from None
    texts = {name: _place(name, names) for name in labels if name not in wanted}
    numbers = {name: _place(name, names) for name in wanted}
    plain = _read_plain(sheet, len(names), numbers, texts, decimal)
    return plain or _read_cells(_Cells(sheet, names), numbers, texts, decimal)


@dataclass(frozen=True)
class _Sheet:
    """The part of a stream from its header on."""

    stream: TextIO
    start: int
    lines_above: int
    separator: str

    @property
    def is_spaced(self) -> bool:
        return self.separator == " "

    def read(self, **options: Any) -> Any:
        self.stream.seek(self.start)
        separator = r"\s+" if self.is_spaced else self.separator
        try:
            return pd.read_csv(self.stream, sep=separator, skipinitialspace=True, **options)
        except pd.errors.ParserError as error:
            raise ValueError(_explain_parser_error(str(error), self.lines_above)) from None


def _find_header(stream: TextIO, separator: str | None, skip_rows: int) -> _Sheet:
    if skip_rows < 0:
        raise ValueError(f"--skip-rows must be 0 or more; got {skip_rows}.")
    start, lines_above = stream.tell(), 0
    while header := stream.readline():
        if lines_above >= skip_rows and header.strip(' \n"' + "".join(_SEPARATORS)):
            break
        start, lines_above = stream.tell(), lines_above + 1
    else:
        raise ValueError(f"is empty after --skip-rows {skip_rows}." if skip_rows else "is empty.")

    if separator is None:
        separator = max(_SEPARATORS, key=re.sub(r'"[^"]*"', "", header).count)
    separator = _SEPARATOR_NAMES.get(separator, separator)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise ValueError(f"--sep must be one character, tab or space; got {brief(separator)}.")
    return _Sheet(stream, start, lines_above, separator)


def _explain_parser_error(message: str, lines_above: int) -> str:
    if match := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", message):
        expected, line, found = map(int, match.groups())
        return (
            f"line {lines_above + line} has {found} cells, but the header on line "
            f"{lines_above + 1} has {expected}. {_HEADER_ADVICE} In a comma-separated file, "
            "decimal commas need quotes and --decimal ','."
        )
    if "EOF inside string" in message:
        return "has a quotation mark that is never closed. Close it or remove it."
    return f"cannot be split into cells: {message.strip()} {_HEADER_ADVICE}"


def _no_rows(names: tuple[str, ...]) -> ValueError:
    return ValueError(f"has no rows below its header {brief(list(names))}.")


def _place(name: str, names: tuple[str, ...]) -> int:
    count = names.count(name)
    if count > 1:
        raise ValueError(f"has {count} columns named {brief(name)}. Rename all but one.")
    if not count:
        suggestion = suggest_column(name, names)
        raise ValueError(f"has no column {brief(name)}. {suggestion} {_HEADER_ADVICE}")
    return names.index(name)


def _read_plain(
    sheet: _Sheet, width: int, numbers: Places, texts: Places, decimal: str
) -> Columns | None:
    """None if a cell needs a closer look, or if a row may be blank, be short or hold totals."""
    # With usecols, pandas would accept rows that are too long. So other columns keep one byte.
    kinds = {place: "S1" for place in range(width) if place not in numbers.values()}
    kinds |= dict.fromkeys(texts.values(), "object")
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = sheet.read(
            header=0, names=range(width), dtype=kinds, decimal=decimal, keep_default_na=False,
            na_values=dict.fromkeys(numbers.values(), MISSING),
        )  # fmt: skip
    columns: Columns = {}
    is_blank = np.ones(len(frame), bool)
    for name, place in numbers.items():
        if frame[place].dtype.kind not in "if":
            return None
        columns[name] = values = frame[place].to_numpy(np.float64)
        if np.isinf(values).any() or _ends_in_sum(values):
            return None
        is_blank &= np.isnan(values)
    last = frame[width - 1]
    if is_blank.any() or (sheet.is_spaced and (last.isna() | last.isin(["", b""])).any()):
        return None
    return columns | {name: _labels(frame[place]) for name, place in texts.items()}


class _Cells:
    """The rows that are not blank, as text."""

    def __init__(self, sheet: _Sheet, names: tuple[str, ...]) -> None:
        options = {"na_filter": False, "skip_blank_lines": False, "low_memory": False}
        self._grid = sheet.read(header=None, dtype=object, **options).to_numpy()
        self._lines_above = sheet.lines_above
        self._rows = np.flatnonzero((self._grid[1:] != "").any(axis=1)) + 1
        if not len(self._rows):
            raise _no_rows(names)
        if sheet.is_spaced and (is_short := self._grid[self._rows, -1] == "").any():
            raise ValueError(
                f"line {self.line(int(is_short.argmax()))} has too few cells, and spaces do not "
                "show which is missing. Write NA in its place."
            )
        self.last_row: list[str] = self._grid[self._rows[-1]].tolist()

    def column(self, place: int) -> list[str]:
        return list(map(str.strip, self._grid[self._rows, place]))

    def line(self, row: int) -> int:
        """Return the line of the file, from 1, on which a row starts."""
        index = int(self._rows[row])
        quoted_breaks = "".join(self._grid[:index].ravel()).count("\n")
        return self._lines_above + index + quoted_breaks + 1


def _read_cells(cells: _Cells, numbers: Places, texts: Places, decimal: str) -> Columns:
    columns = {name: _parse_numbers(cells, name, place, decimal) for name, place in numbers.items()}
    # A spreadsheet's last row gives itself away by both its label and its sum.
    is_named = any(re.match(r"\s*(grand )?(totals?|sum)\b", cell, re.I) for cell in cells.last_row)
    if is_named and any(map(_ends_in_sum, columns.values())):
        raise ValueError(f"line {cells.line(-1)} holds totals, not an observation. Remove it.")
    return columns | {name: _labels(cells.column(place)) for name, place in texts.items()}


def _parse_numbers(cells: _Cells, name: str, place: int, decimal: str) -> Floats:
    texts = cells.column(place)
    numbers = np.empty(len(texts))
    for row, text in enumerate(texts):
        try:
            numbers[row] = parse_number(text, decimal)
        except ValueError:
            raise ValueError(
                f"line {cells.line(row)}, column {brief(name)}: {brief(text)} "
                + explain_number(text, decimal)
            ) from None
    return numbers


@np.errstate(all="ignore")
def _ends_in_sum(column: Floats) -> bool:
    """Whether the last value is the sum of the others, which may be rounded."""
    others = column[:-1]
    total = others.sum(where=others == others)
    return len(column) > 2 and math.isclose(column[-1], total, rel_tol=1e-3)


def _labels(cells: Any) -> Any:
    """Labels that all spell whole numbers sort as those. One such as 007 keeps them all text."""
    codes, spellings = pd.factorize(np.asarray(cells, object))
    distinct = [label.strip() or None for label in spellings]
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in distinct if label):
        distinct = [label and int(label) for label in distinct]
    return pd.Categorical(distinct).take(codes, allow_fill=True)
