"""A catalog as a CSV file, as people and spreadsheets save one."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from cxr_triage.errors import SetupError
from cxr_triage.validation.catalog.labels import normalise
from cxr_triage.validation.catalog.record import SPLIT_NAMES, Record

_COLUMNS = ("path", "label", "split", "collection", "site", "group", "lungs", "lesions")
_BLANKS = {"", "-", "na", "n/a", "#n/a", "nan", "null"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_HEADER_WITHIN = 50


def read_table(source: Path) -> list[Record]:
    records: dict[Path, tuple[int, Record]] = {}
    groups: dict[str, tuple[int, Record]] = {}
    for line, row in _rows(source):
        record = _record(source, line, row)
        seen_at, _ = records.setdefault(record.path, (line, record))
        if seen_at != line:
            raise _fault(source, line, f"{row['path']} is already listed on line {seen_at}")
        first_at, first = next(iter(records.values()))
        if bool(first.split) != bool(record.split):
            raise _fault(source, line if first.split else first_at, "no split, though other films have one")
        kin_at, kin = groups.setdefault(record.group, (line, record))
        if record.group and kin.split != record.split:
            raise _fault(
                source, line, f"its group is in {record.split} here but in {kin.split} on line {kin_at}"
            )
    return [record for _, record in records.values()]


def _record(source: Path, line: int, row: dict[str, str]) -> Record:
    for column in ("path", "label"):
        if column not in row:
            raise _fault(source, line, f"the {column} is missing")
    for column in _COLUMNS:
        if _CONTROL.search(row.get(column, "")):
            raise _fault(source, line, f"the {column} holds a line break or another control character")
    files = {
        column: _file(source, line, row[column]) for column in ("path", "lungs", "lesions") if column in row
    }
    split, collection, site, group = (row.get(column, "").casefold() for column in _COLUMNS[2:6])
    if split and split not in SPLIT_NAMES:
        raise _fault(source, line, f"the split is {row['split']}, not train, val or test")
    label, split = normalise(row["label"]), SPLIT_NAMES.get(split, "")
    return Record(
        files["path"], label, split, collection, site, group, files.get("lungs"), files.get("lesions")
    )


def _file(source: Path, line: int, written: str) -> Path:
    """A Mac spells the accents in a name otherwise than other systems do."""
    name = written.replace("\\", "/")
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        if (path := source.parent / spelling).is_file():
            return path
    raise _fault(source, line, f"there is no file {source.parent / name}")


def _rows(source: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its filled cells by column."""
    lines = _lines(source)
    start, delimiter, header = _header(source, lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start
    try:
        for written in reader:
            line, cells = start + reader.line_num, [cell.strip() for cell in written]
            is_comment = not any(cells[1:]) and "".join(cells).startswith("#")
            if is_comment or not any(cells) or [cell.casefold() for cell in cells] == header:
                continue
            if any(cells[len(header) :]):
                raise _fault(
                    source, line, f"more cells than columns; put quotes round any with {delimiter!r}"
                )
            row = zip(header, cells, strict=False)
            yield line, {column: cell for column, cell in row if cell.casefold() not in _BLANKS}
    except csv.Error as error:
        raise _fault(source, line + 1, f"a quoted cell is not closed properly ({error})") from error


def _lines(source: Path) -> list[str]:
    try:
        return io.StringIO(source.read_bytes().decode("utf-8-sig"), newline=None).readlines()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _fault(source, line, "this is not UTF-8 text; save the file as CSV UTF-8") from error


def _header(source: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names both required columns, which also shows what separates the cells."""
    for line, text in enumerate(lines[:_HEADER_WITHIN], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([text[:10_000]], delimiter=delimiter, skipinitialspace=True))
            header = [cell.strip().casefold() for cell in cells]
            if "path" in header and "label" in header:
                if twice := [column for column in _COLUMNS if header.count(column) > 1]:
                    raise _fault(source, line, f"two columns are named {twice[0]}")
                return line, delimiter, header
    raise _fault(source, 1, "no header row with the columns path and label was found")


def _fault(source: Path, line: int, cause: str) -> SetupError:
    return SetupError("bad_catalog", f"{source}, line {line}: {cause}.")
