"""The one intake behind STOW-RS and C-STORE: it examines an instance, and commits what it found."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from pydicom import Dataset, config, uid

from cxr_triage.errors import FilmError, FilmTooLargeError, NotFrontalChestError
from cxr_triage.imaging import DicomFile, Film, TaggedView, decode, film_jpeg, open_dicom, tagged_view
from cxr_triage.ingest.eligibility import why_ineligible
from cxr_triage.ingest.settings import EligibilitySettings
from cxr_triage.metrics import REFUSALS, STAGE_SECONDS
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.gate import GateError
from cxr_triage.worklist.events import InstanceReceived, InstancesRejected
from cxr_triage.worklist.header import InstanceHeader, text_of
from cxr_triage.worklist.instances import FAULT
from cxr_triage.worklist.message import MANUFACTURER, FilmReference
from cxr_triage.worklist.outcome import Outcome, heatmaps_of
from cxr_triage.worklist.repository import Repository

log = logging.getLogger(__name__)

# The titles of a rejection note, from PS3.16 CID 7010.
_REJECTIONS = {
    "113001": "Rejected for Quality Reasons",
    "113037": "Rejected for Patient Safety Reasons",
    "113038": "Incorrect Modality Worklist Entry",
    "113039": "Data Retention Policy Expired",
}
_RADIOGRAPHS = (uid.ComputedRadiographyImageStorage, uid.DigitalXRayImageStorageForPresentation)
_TOO_LARGE = "The file is over this service's size limit."


class Failure(IntEnum):
    """The Failure Reasons of PS3.18 Annex I, which are C-STORE statuses too."""

    PROCESSING = 0x0110
    NOT_AS_ITS_CLASS = 0xA900
    CANNOT_UNDERSTAND = 0xC000
    OTHER_STUDY = 0xC409


@dataclass(frozen=True)
class StoreStatus:
    """The answer for one instance. Without a failure, it has been committed."""

    sop_class_uid: str = ""
    sop_instance_uid: str = ""
    failure: Failure | None = None


@dataclass(frozen=True)
class Examined:
    """An instance that has been looked at, and is still to be committed."""

    status: StoreStatus
    event: InstanceReceived | InstancesRejected | None = None


class Intake:
    """Takes in DICOM instances, whichever way they came. Any thread may call it."""

    def __init__(
        self, assess: Callable[[Film], Assessment], repository: Repository, eligibility: EligibilitySettings
    ) -> None:
        self._assess = assess
        self._repository = repository
        self._eligibility = eligibility

    def examine(
        self, content: bytes, *, study_uid: str | None = None, too_large: bool = False, sender: str = ""
    ) -> Examined:
        """Parse, decode and assess an instance. This takes a core, and does not touch the database.

        With `study_uid`, an instance of any other study is refused. `too_large` says that `content` is only
        the start of a file that is over the size limit. `sender` stands in for a missing Station Name.
        """
        try:
            file = open_dicom(content)
        except FilmError as error:
            return _refuse(
                StoreStatus(), Failure.CANNOT_UNDERSTAND, "file_too_large" if too_large else error.code
            )
        header = InstanceHeader.of(file)
        status = StoreStatus(header.sop_class_uid, header.sop_instance_uid)
        if not (header.study_uid and header.sop_instance_uid):
            return _refuse(status, Failure.NOT_AS_ITS_CLASS, "missing_uid")
        if study_uid not in (None, header.study_uid):
            return _refuse(status, Failure.OTHER_STUDY, "other_study")
        if header.manufacturer == MANUFACTURER:
            return Examined(status)
        if rejection := _rejection(file.header, header):
            return Examined(status, rejection)

        event = self._look(file, header.replace(station=header.station or sender), too_large=too_large)
        if event.outcome.cause:
            REFUSALS.labels(event.outcome.cause).inc()
        if event.outcome.cause == FAULT:  # It is listed for the reader, and its sender tries again.
            status = replace(status, failure=Failure.PROCESSING)
        return Examined(status, event)

    def commit(self, examined: Examined, *, sent_by: str) -> StoreStatus:
        """Commit an examined instance with the messages that it calls for. A database fault is raised.

        `sent_by` names the sender for the audit trail.
        """
        if examined.event:
            with STAGE_SECONDS.labels("store").time():
                self._repository.apply(replace(examined.event, sent_by=sent_by))
        return examined.status

    def _look(self, file: DicomFile, header: InstanceHeader, *, too_large: bool) -> InstanceReceived:
        """Assess an instance, or say why not. Whatever goes wrong, there is an event to list it by."""
        film = None
        try:
            if _may_be_film(file.header):
                if too_large:
                    raise FilmTooLargeError("file_too_large", _TOO_LARGE)
                if reason := why_ineligible(file.header, header.age_years, self._eligibility):
                    raise FilmError("ineligible", reason)
            elif too_large:
                raise NotFrontalChestError("not_chest", "The instance is not a chest X-ray.")
            with STAGE_SECONDS.labels("decode").time():
                film = decode(file)
            assessment = self._assess(film)
            outcome = Outcome.of(assessment, digest=_digest(film))
            picture = film_jpeg(assessment.film.pixels)
            return InstanceReceived(header, outcome, picture, heatmaps_of(assessment), assessment)
        except FilmError as error:
            outcome = Outcome(
                reason=error.message, cause=error.code, excluded=_is_excluded(error, file.header)
            )
        except Exception:
            log.exception("A film could not be assessed")
            outcome = Outcome(reason="The service failed on this film. Its log says where.", cause=FAULT)
        if film is None:
            return InstanceReceived(header, outcome)
        return InstanceReceived(header, outcome.replace(digest=_digest(film)), film_jpeg(film.pixels))


def _refuse(status: StoreStatus, failure: Failure, code: str) -> Examined:
    REFUSALS.labels(code).inc()
    log.warning("An instance was refused", extra={"cause": code})
    return Examined(replace(status, failure=failure))


def _digest(film: Film) -> str:
    return hashlib.sha256(film.pixels.tobytes()).hexdigest()


def _may_be_film(header: Dataset) -> bool:
    """Rule out a CT slice, a dose report or a presentation state. People choose the other tags, and err."""
    sop_class = uid.UID(text_of(header, "SOPClassUID"), config.IGNORE)
    if sop_class in _RADIOGRAPHS:
        return True
    is_no_image = "Storage" in sop_class.name and "Image Storage" not in sop_class.name
    return not is_no_image and tagged_view(header) is not TaggedView.OTHER_MODALITY


def _is_excluded(error: FilmError, header: Dataset) -> bool:
    """Say whether an instance is known to be no frontal chest film. Anything else may hide a finding."""
    if not isinstance(error, GateError):
        return not _may_be_film(header)
    view = tagged_view(header)
    if view is TaggedView.UNSTATED:  # A chest with a lung whited out can pass for something else.
        return error.sure and error.code == "lateral_view"
    return error.sure and view is not TaggedView.FRONTAL


def _rejection(note: Dataset, header: InstanceHeader) -> InstancesRejected | None:
    """Read a rejection note. Its evidence and its content should agree, and either may be missing."""
    title = next(iter(note.get("ConceptNameCodeSequence") or ()), Dataset())
    reason = _REJECTIONS.get(text_of(title, "CodeValue"))
    is_note = header.sop_class_uid == uid.KeyObjectSelectionDocumentStorage
    if not (is_note and reason and text_of(title, "CodingSchemeDesignator") == "DCM"):
        return None
    evidence = [
        film
        for study in note.get("CurrentRequestedProcedureEvidenceSequence") or ()
        for series in study.get("ReferencedSeriesSequence") or ()
        for film in _references(series)
    ]
    content = [film for item in note.get("ContentSequence") or () for film in _references(item)]
    uids = dict.fromkeys(film.sop_instance_uid for film in (*evidence, *content) if film.sop_instance_uid)
    return InstancesRejected(header, tuple(uids), reason, tuple(evidence))


def _references(item: Dataset) -> Iterator[FilmReference]:
    for reference in item.get("ReferencedSOPSequence") or ():
        yield FilmReference(
            series_uid=text_of(item, "SeriesInstanceUID"),
            sop_class_uid=text_of(reference, "ReferencedSOPClassUID"),
            sop_instance_uid=text_of(reference, "ReferencedSOPInstanceUID"),
        )
