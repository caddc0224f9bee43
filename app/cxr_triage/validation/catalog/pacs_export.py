"""A folder of DICOM files from a PACS, in which films are found by accession number or UID."""

from dataclasses import dataclass
from pathlib import Path

from cxr_triage.errors import FilmError, SetupError
from cxr_triage.imaging import read_header, tagged_view
from cxr_triage.imaging.folders import walk_files
from cxr_triage.validation.catalog.pixels import on_all_cores

_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")


@dataclass(frozen=True)
class ExportedFilm:
    """A film's file, and the tags that identify it."""

    path: Path
    accession: str
    uids: tuple[str, ...]
    """The UIDs of its study, its series and itself."""
    patient: str


class PacsExport:
    """The frontal chest films under a folder. Lateral views, reports and other files are passed over."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise SetupError("bad_catalog", f"--films names {folder}, which is no folder.")
        films = filter(None, on_all_cores(_identify, list(walk_files(folder)), "Reading DICOM headers"))
        self._by_uid: dict[str, list[ExportedFilm]] = {}
        self._by_number: dict[str, list[ExportedFilm]] = {}
        # An export can hold one instance twice, and it must count once.
        for film in {film.uids[-1] or film.path: film for film in films}.values():
            self._by_number.setdefault(film.accession.lstrip("0"), []).append(film)
            for uid in set(film.uids):
                self._by_uid.setdefault(uid, []).append(film)

    def with_uid(self, uid: str) -> list[ExportedFilm]:
        """Return the films of the study, the series or the instance that has this UID."""
        return self._by_uid.get(uid, [])

    def with_accession(self, accession: str) -> list[ExportedFilm]:
        """Return the films with this accession number, allowing for the leading zeros that Excel drops."""
        accession = accession.casefold()
        similar = [film for film in self._by_number.get(accession.lstrip("0"), []) if film.accession]
        return [film for film in similar if film.accession == accession] or similar


def _identify(path: Path) -> ExportedFilm | None:
    try:
        header = read_header(path.read_bytes())
        if "Rows" not in header or tagged_view(header).refusal():
            return None
    except FilmError:
        return None

    def text(keyword: str) -> str:
        return str(header.get(keyword) or "").strip()

    uids = tuple(map(text, _UIDS))
    return ExportedFilm(path, text("AccessionNumber").casefold(), uids, text("PatientID").casefold())
