"""A table of figures, written for a terminal, as Markdown or as CSV. In each of them, text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TextIO

from cxr_triage.validation.statistics import Estimate

type Cell = str | Estimate

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")  # noqa: RUF001
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Table:
    """Rows under a header. The first cell of each row names it."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    """A sentence or two under the table, such as its method."""


def parts_of(cell: Cell) -> list[str]:
    """Return a cell's text, or else its value, its interval and its number of films."""
    if isinstance(cell, str):
        return [cell]
    dash = " to " if cell.low < 0 else "–"
    return [f"{cell.value:.3f}", f"{cell.low:.3f}{dash}{cell.high:.3f}", f"n={cell.films}"]


def print_table(table: Table) -> None:
    """Print a table. One with more than three columns of figures has room for their values only."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable

    def plain(text: str) -> str:
        return _CONTROL.sub(" ", text)

    parts = None if len(table.header) <= 4 else 1
    shown = RichTable(*map(plain, table.header), box=box.SIMPLE_HEAD, show_edge=False)
    for row in table.rows:
        shown.add_row(*(plain("  ".join(parts_of(cell)[:parts])) for cell in row))
    console = Console(width=1000, markup=False, emoji=False, highlight=False)
    console.print(plain(table.title), style="bold")
    console.print(shown)
    if table.note:
        console.print(plain(table.note), width=110)
    console.print()


def as_markdown(table: Table) -> str:
    """Write a table as Markdown, without its title."""

    def markdown(cell: Cell) -> str:
        value, *rest = parts_of(cell)
        return f"{value} ({', '.join(rest)})" if rest else escape_markdown(value)

    text = markdown_table([*map(escape_markdown, table.header)], (map(markdown, row) for row in table.rows))
    return f"{text}\n\n{escape_markdown(table.note)}" if table.note else text


def markdown_table(headings: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """Lay out cells that are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def escape_markdown(text: str) -> str:
    """Put text on one line, with nothing in it that Markdown would act on."""
    return re.sub(r"[\\`*\[\]<>|~]|(?<!\w)_", r"\\\g<0>", " ".join(text.split()))


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write rows as CSV to a file that was opened with `newline=""`.

    Text that a spreadsheet would run as a formula gets an apostrophe in front, as OWASP advises. All text is
    quoted, or Excel would find a formula after a semicolon where that is its separator. None is left empty.
    """

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(inert, header))
    writer.writerows(map(inert, row) for row in rows)
