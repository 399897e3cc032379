"""Lines and tables, laid out for a terminal and for a notebook."""

import html
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

type Grid = list[list[str]]  # a header, then rows; each row begins with its name
type Block = str | Grid

# Control characters, line breaks, surrogates, and the marks that reorder what follows them.
_UNPRINTABLE = ("Cc", "Cs", "Zl", "Zp")
_REORDERING = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")


class Summary(str):
    """Text that shows without quotes at a prompt, and as HTML in a notebook."""

    _blocks: Sequence[Block]

    def __new__(cls, blocks: Sequence[Block]) -> Summary:
        parts = [printable(b) if isinstance(b, str) else _aligned(b) for b in blocks]
        summary = super().__new__(cls, "\n".join(parts))
        summary._blocks = blocks
        return summary

    def __reduce__(self) -> tuple[Any, ...]:
        return Summary, (self._blocks,)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        parts = [
            f"<div>{_escaped(block)}</div>" if isinstance(block, str) else _html_table(block)
            for block in self._blocks
            if block
        ]
        # These classes keep MathJax, old and new, from reading a name as mathematics.
        return f'<div class="momfit tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def printable(text: object) -> str:
    """One line that cannot steer a terminal: other characters are spelt as Python escapes."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(
        ascii(letter)[1:-1]
        if unicodedata.category(letter) in _UNPRINTABLE
        or unicodedata.bidirectional(letter) in _REORDERING
        else letter
        for letter in text
    )


def number(value: float, digits: int = 4) -> str:
    return f"{value + 0.0:.{digits}g}"


def to_precision(value: float, stderr: float) -> str:
    """Five digits, or as many as it takes to show a change of a tenth of `stderr`."""
    digits = 5
    if math.isfinite(value) and value != 0 and 0 < stderr < math.inf:
        digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(stderr)) + 2
    return number(value, min(max(digits, 5), 12))


def probability(value: float) -> str:
    return "<1e-16" if value < 1e-16 else number(value, 3)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _width(text: str) -> int:
    """In a terminal's cells, of which a Chinese character takes two and an accent none."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def _aligned(grid: Grid) -> str:
    rows = [[printable(cell) for cell in row] for row in grid]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        pads = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [pad + cell for pad, cell in zip(pads[1:], row[1:], strict=True)]
        lines.append("  ".join([row[0] + pads[0], *cells]).rstrip())
    return "\n".join(lines)


def _escaped(text: str) -> str:
    # MathJax pairs no dollar signs across elements.
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def _html_table(grid: Grid) -> str:
    header = "".join(f"<th>{_escaped(cell)}</th>" for cell in grid[0])
    rows = "".join(
        f'<tr><th style="text-align:left">{_escaped(name)}</th>'
        + "".join(f'<td style="text-align:right">{_escaped(cell)}</td>' for cell in cells)
        + "</tr>"
        for name, *cells in grid[1:]
    )
    return f"<table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>"
