"""The rows of a CSV file or an Excel workbook, as people and spreadsheets save them."""

import codecs
import csv
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from cxr_triage.errors import SetupError

type Line = tuple[int, list[str]]
"""A row's number, as an editor or Excel shows it, and its cells."""
type IsHeader = Callable[[Sequence[str]], bool]

_HEADER_WITHIN = 50
_DELIMITERS = ",;\t|"
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
_MOST_ROWS = 1_048_576
_MOST_COLUMNS = 1024


@dataclass(frozen=True)
class Sheet:
    """A header row and the filled rows under it."""

    header: Line
    rows: list[Line]


class NoHeaderError(Exception):
    """No row near the top is a header. `likeliest` holds the cells of the row that looks most like one."""

    def __init__(self, candidates: Sequence[Sequence[str]]) -> None:
        super().__init__()
        filled = ([cell for cell in cells if cell] for cells in candidates)
        self.likeliest = max(filled, key=len, default=[])


def read_sheet(source: Path, is_header: IsHeader, *, encoding: str, sheet: str | None) -> Sheet:
    """Read a file from the first row that `is_header` accepts, without its comments and empty rows."""
    suffix = source.suffix.casefold()
    if suffix in _OTHER_SPREADSHEETS:
        raise SetupError("bad_catalog", f"{source} cannot be read. Save it as .xlsx or as CSV.")
    if suffix in _WORKBOOKS:
        header, *rows = _workbook_lines(source, is_header, sheet)
    else:
        header, *rows = _csv_lines(source, is_header, encoding)
    return Sheet(header, [row for row in rows if _holds_data(row[1], header[1])])


def fault(source: Path, line: int, cause: str) -> SetupError:
    """Make the error for something that is wrong on one line of a catalog."""
    unit = "row" if source.suffix.casefold() in _WORKBOOKS else "line"
    return SetupError("bad_catalog", f"{source}, {unit} {line}: {cause}.")


def _holds_data(cells: list[str], header: list[str]) -> bool:
    is_comment = not any(cells[1:]) and "".join(cells).startswith("#")
    repeats_header = [cell.casefold() for cell in cells] == [cell.casefold() for cell in header]
    return any(cells) and not is_comment and not repeats_header


def _csv_lines(source: Path, is_header: IsHeader, encoding: str) -> Iterator[Line]:
    lines = _decode(source, encoding)
    start, delimiter, header = _csv_header(lines, is_header)
    yield start, header
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start
    try:
        for written in reader:
            line = start + reader.line_num
            cells = [cell.strip() for cell in written]
            if any(cells[len(header) :]) and not cells[0].startswith("#"):
                raise fault(source, line, f"more cells than columns; put quotes round any with {delimiter!r}")
            yield line, cells
    except csv.Error as error:
        raise fault(source, line + 1, f"a quoted cell is not closed properly ({error})") from error


def _decode(source: Path, encoding: str) -> list[str]:
    try:
        name = codecs.lookup(encoding).name
        text = source.read_bytes().decode("utf-8-sig" if name == "utf-8" else name)
    except LookupError as error:
        raise SetupError("bad_option", f"There is no text encoding named {encoding}.") from error
    except UnicodeDecodeError as error:
        advice = "name its encoding, as in --encoding cp1252 or --encoding utf-16, or save it as CSV UTF-8"
        line = error.object.count(b"\n", 0, error.start) + 1
        raise fault(source, line, f"this is not {encoding.upper()} text; {advice}") from error
    return io.StringIO(text, newline=None).readlines()


def _csv_header(lines: list[str], is_header: IsHeader) -> tuple[int, str, list[str]]:
    """Find the header's line and cells. The delimiter is the one that divides it into a header."""
    candidates = []
    for line, text in enumerate(lines[:_HEADER_WITHIN], 1):
        for delimiter in _DELIMITERS:
            written = next(csv.reader([text[:10_000]], delimiter=delimiter, skipinitialspace=True))
            cells = [cell.strip() for cell in written]
            if is_header(cells):
                return line, delimiter, cells
            candidates.append(cells)
    raise NoHeaderError(candidates)


def _workbook_lines(source: Path, is_header: IsHeader, wanted: str | None) -> list[Line]:
    found: dict[str, list[Line]] = {}
    candidates = []
    for name, lines in _worksheets(source, wanted).items():
        top = [cells for _, cells in lines[:_HEADER_WITHIN]]
        candidates += top
        start = next((index for index, cells in enumerate(top) if is_header(cells)), None)
        if start is not None:
            found[name] = lines[start:]
    if not found:
        raise NoHeaderError(candidates)
    if len(found) > 1:
        names = ", ".join(found)
        raise SetupError(
            "bad_catalog", f"{source} lists films on the sheets {names}. Choose one with --sheet."
        )
    return found.popitem()[1]


def _worksheets(source: Path, wanted: str | None) -> dict[str, list[Line]]:
    """Read the wanted sheet, or else every visible one. A formula gives the value that Excel last showed."""
    import openpyxl

    sheets = {}
    try:
        # openpyxl warns of each feature that it drops, such as drop-down lists. None of them is a value.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(source, read_only=True, data_only=True)) as workbook,
        ):
            names = ", ".join(workbook.sheetnames)
            for sheet in workbook.worksheets:
                if sheet.title.casefold() == wanted.casefold() if wanted else sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some programs state a wrong size, which would hide rows.
                    rows = enumerate(islice(sheet.iter_rows(values_only=True), _MOST_ROWS), 1)
                    sheets[sheet.title] = [
                        (line, list(map(_text, row[:_MOST_COLUMNS]))) for line, row in rows
                    ]
    except (BadZipFile, KeyError, ParseError, ValueError) as error:
        message = (
            f"{source} is no .xlsx workbook, or is damaged or has a password. Save it again without one."
        )
        raise SetupError("bad_catalog", message) from error
    if wanted and not sheets:
        raise SetupError("bad_catalog", f"{source} has no sheet named {wanted}. It has: {names}.")
    return sheets


def _text(value: object) -> str:
    """Write a cell as text. Excel keeps 15 digits, so a longer number stays in its exponent form."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:.15g}"
    return "" if value is None else str(value).strip()
