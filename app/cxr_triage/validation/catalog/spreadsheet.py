"""A catalog as a site's spreadsheet, with its own column names and label words."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from cxr_triage.inference.manifest import NORMAL
from cxr_triage.validation.catalog import labels
from cxr_triage.validation.catalog.labels import ABNORMAL, finding_of, normalise
from cxr_triage.validation.catalog.pacs_export import PacsExport
from cxr_triage.validation.catalog.record import SPLIT_NAMES, Box, Record
from cxr_triage.validation.catalog.rows import Line, NoHeaderError, fault, read_sheet

SKIP = "skip"
"""The meaning of a word, such as `Inconclusive`, that says nothing about its film."""

COLUMNS = (
    "path",
    "accession",
    "uid",
    "label",
    "split",
    "collection",
    "site",
    "group",
    "lungs",
    "lesions",
    "boxes",
)
"""The columns other than findings."""

_SYNONYMS = {
    **dict.fromkeys(("accession_number", "accessionnumber", "accession_no"), "accession"),
    **dict.fromkeys(("study_instance_uid", "studyinstanceuid", "study_uid"), "uid"),
}
_BLANKS = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null"}
_TRUTH = {
    **dict.fromkeys(("1", "yes", "y", "true", "present", "positive"), True),
    **dict.fromkeys(("0", "no", "n", "false", "absent", "negative"), False),
}
_ZERO_DECIMALS = re.compile(r"(?<=\d)([.,]0+)?(e\+00)?$")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)
_LINES_NAMED = 5


@dataclass(frozen=True)
class SheetOptions:
    """How to read a site's own list of films."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """The site's heading for each of our columns. A name that is not in `COLUMNS` is a finding's."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """What each of the site's words means: one of our labels, `yes`, `no` or `skip`."""
    findings: Sequence[str] = ()
    """Findings that may have a column, beyond those that every catalog may state."""
    films: Path | None = None
    """The folder that holds the films, if it is not the list's own."""
    encoding: str = "utf-8"
    sheet: str | None = None

    def meaning_of(self, word: str) -> str:
        """Translate one of the site's words, and spell it as the product does."""
        return self._meanings.get(normalise(word), normalise(word))

    @cached_property
    def _meanings(self) -> dict[str, str]:
        return {normalise(word): normalise(meaning) for word, meaning in self.labels.items()}


def read_spreadsheet(source: Path, options: SheetOptions, notify: Callable[[str], None]) -> list[Record]:
    """List the films of a CSV file or a workbook, and tell `notify` of the rows that were skipped."""
    return _SpreadsheetReader(source, options).read(notify)


class _RowError(Exception):
    """Something is wrong in the row that is being read."""


class _SpreadsheetReader:
    def __init__(self, source: Path, options: SheetOptions) -> None:
        self._source = source
        self._options = options
        self._mapped = {normalise(heading): name for name, heading in options.columns.items()}
        self._findings = {ABNORMAL, *labels.FINDINGS, *options.findings, *options.columns} - set(COLUMNS)
        self._skipped: dict[str, list[int]] = {}

    def read(self, notify: Callable[[str], None]) -> list[Record]:
        header, rows = self._open()
        listed: list[tuple[int, Record]] = []
        for line, cells in rows:
            filled = zip(header, cells, strict=False)
            row = {column: cell for column, cell in filled if column and cell.casefold() not in _BLANKS}
            try:
                listed += [(line, record) for record in self._records(line, row, by_path="path" in header)]
            except _RowError as error:
                raise fault(self._source, line, str(error)) from error
        self._check_together(listed)
        for cause, lines in self._skipped.items():
            first = ", ".join(map(str, lines[:_LINES_NAMED])) + (", …" if len(lines) > _LINES_NAMED else "")
            notify(f"Skipped {len(lines)} of {len(rows)} rows with {cause} (row {first}).")
        return [record for _, record in listed]

    def _open(self) -> tuple[list[str], list[Line]]:
        """Return our name for each column, and the rows."""
        options = self._options
        try:
            sheet = read_sheet(self._source, self._is_header, encoding=options.encoding, sheet=options.sheet)
        except NoHeaderError as error:
            cause = (
                "no header row names a film (path, accession or uid) and a label or a finding. "
                f"The likeliest has: {', '.join(map(repr, error.likeliest[:20]))[:400] or 'nothing'}. "
                "Map your own headings, as in --column label=Result, and give any --encoding but UTF-8"
            )
            raise fault(self._source, 1, cause) from error
        line, headings = sheet.header
        header = list(map(self._column, headings))
        if missing := [heading for name, heading in options.columns.items() if name not in header]:
            raise fault(self._source, line, f"no column is named {missing[0]}, only {', '.join(headings)}")
        if twice := [column for column in header if column and header.count(column) > 1]:
            raise fault(self._source, line, f"two columns are named {twice[0]}")
        if {"accession", "uid"} & options.columns.keys():
            header = [column if column != "path" else "" for column in header]
        if "path" not in header and options.films is None:
            raise fault(
                self._source, line, "films are listed by accession or UID, so name their folder with --films"
            )
        return header, sheet.rows

    def _column(self, heading: str) -> str:
        """Return our name for a heading, or nothing if the column is not read."""
        spelt = normalise(heading)
        if spelt in self._mapped:
            return self._mapped[spelt]
        name = _SYNONYMS.get(spelt, finding_of(spelt))
        return name if name in (*COLUMNS, *self._findings) and name not in self._options.columns else ""

    def _is_header(self, cells: Sequence[str]) -> bool:
        columns = set(map(self._column, cells))
        return bool(columns & {"path", "accession", "uid"} and columns & {"label", *self._findings})

    def _records(self, line: int, row: dict[str, str], *, by_path: bool) -> list[Record]:
        """Return a record for each film of a row, or none if the row is skipped."""
        for column, cell in row.items():
            if _CONTROL.search(cell):
                raise _RowError(f"the {column} holds a line break or another control character")
        label, findings = self._labels(row)
        if label in ("", SKIP):
            cause = "a label that is to be skipped" if label else "a blank label"
            self._skipped.setdefault(cause, []).append(line)
            return []
        split = row.get("split", "").casefold()
        if split and split not in SPLIT_NAMES:
            raise _RowError(f"the split is {row['split']}, not train, val or test")
        record = Record(
            path=Path(),
            label=label,
            split=SPLIT_NAMES.get(split, ""),
            collection=row.get("collection", "").casefold(),
            site=row.get("site", "").casefold(),
            group=row.get("group", "").casefold(),
            lungs=self._file(row["lungs"]) if "lungs" in row else None,
            lesions=self._file(row["lesions"]) if "lesions" in row else None,
            findings=findings,
            boxes=tuple(map(_box, row["boxes"].split("|"))) if "boxes" in row else (),
        )
        if by_path:
            if "path" not in row:
                raise _RowError("the path is missing")
            return [replace(record, path=self._file(row["path"]))]
        records = list(self._matches(record, row))
        if not records:
            self._skipped.setdefault(f"no frontal film in {self._options.films}", []).append(line)
        return records

    def _labels(self, row: dict[str, str]) -> tuple[str, dict[str, bool]]:
        """Return a row's label and its findings. Without a label of its own, its findings give it one."""
        findings = {}
        for name in sorted(self._findings & row.keys()):
            word = self._options.meaning_of(row[name])
            if word != SKIP and word not in _TRUTH:  # 1 may be mapped to a label, and still mean yes here.
                word = _ZERO_DECIMALS.sub("", row[name].casefold())
            if word in _TRUTH:
                findings[name] = _TRUTH[word]
            elif word != SKIP:
                advice = f"say what it means with --label '{row[name]}=yes', =no or =skip"
                raise _RowError(f"the {name} is {row[name]}, neither 1 nor 0; {advice}")
        label = self._options.meaning_of(row.get("label", ""))
        parts = [self._options.meaning_of(part) for part in re.split(r"[|;,]", row.get("label", ""))]
        if len(parts) > 1 and not labels.is_known(label, self._findings) and self._are_findings(parts):
            findings |= {
                name: True for name in self._findings for part in parts if labels.implied(part, name)
            }
            label = ABNORMAL
        if label == NORMAL and (shown := sorted(name for name in findings if findings[name])):
            raise _RowError(f"the label is normal, but the {shown[0]} column says yes")
        return label or _label_from(findings), findings

    def _are_findings(self, words: Sequence[str]) -> bool:
        return all(labels.is_disease(word) and labels.is_known(word, self._findings) for word in words)

    def _file(self, written: str) -> Path:
        """Find a file whose name may be Windows', or have its accents spelt as on a Mac."""
        folder = self._options.films or self._source.parent
        name = written.replace("\\", "/")
        for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
            if (path := folder / spelling).is_file():
                return path
        raise _RowError(f"there is no file {folder / name}")

    @cached_property
    def _export(self) -> PacsExport:
        assert self._options.films is not None
        return PacsExport(self._options.films)

    def _matches(self, record: Record, row: dict[str, str]) -> Iterator[Record]:
        """Yield the row's films in the PACS export, grouped by patient unless the row names a group."""
        if "uid" in row:
            films = self._export.with_uid(row["uid"])
        elif "accession" not in row:
            raise _RowError("the accession number or UID is missing")
        elif _ROUNDED_NUMBER.fullmatch(row["accession"]):
            raise _RowError(
                f"a spreadsheet has rounded the accession to {row['accession']}; format it as text"
            )
        else:
            films = self._export.with_accession(row["accession"])
        if len({film.patient for film in films}) > 1 or len({film.accession for film in films}) > 1:
            raise _RowError("it matches the films of several patients or orders; list them by UID")
        for film in films:
            yield replace(record, path=film.path, group=record.group or film.patient or film.uids[0])

    def _check_together(self, listed: list[tuple[int, Record]]) -> None:
        """Refuse a film that is listed twice, splits for only some films, and a group in two splits."""
        lines: dict[Path, int] = {}
        groups: dict[str, tuple[int, Record]] = {}
        for line, record in listed:
            if (earlier := lines.setdefault(record.path, line)) != line:
                raise fault(self._source, line, f"{record.path} is already listed on line {earlier}")
            first_line, first = listed[0]
            if bool(first.split) != bool(record.split):
                raise fault(
                    self._source, line if first.split else first_line, "no split, though others have one"
                )
            other_line, other = groups.setdefault(record.group, (line, record))
            if record.group and other.split != record.split:
                cause = f"its group is in {record.split} here but in {other.split} on line {other_line}"
                raise fault(self._source, line, cause)


def _label_from(findings: Mapping[str, bool]) -> str:
    """Return the label that some findings amount to. One absent finding does not make a film normal."""
    if any(findings.values()):
        return ABNORMAL
    if ABNORMAL in findings or findings.keys() >= set(labels.TRIAGE_FINDINGS):
        return NORMAL
    return labels.UNSPECIFIED if findings else ""


def _box(written: str) -> Box:
    finding, _, numbers = written.partition(":")
    try:
        box = Box(finding_of(normalise(finding)), *map(float, numbers.split()))
    except TypeError, ValueError:
        box = None
    if box is None or not all(0 <= share <= 1 for share in box[1:]):
        raise _RowError(f"the box {written} is not like effusion:0.1 0.5 0.3 0.2, in shares of the picture")
    return box
