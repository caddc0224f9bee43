"""One instance from a sender: assess it, and commit it with whatever must be delivered for it."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from pydicom import Dataset

from cxr_triage.delivery.outbox import Kind, Parcel
from cxr_triage.delivery.results import MANUFACTURER, Result
from cxr_triage.delivery.source import arrival_of, text_of
from cxr_triage.errors import FilmError
from cxr_triage.imaging import read_header
from cxr_triage.ingest.receipt import Failure, Receipt
from cxr_triage.metrics import REFUSALS, STAGE_SECONDS
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.priority import Priority
from cxr_triage.worklist import outcomes
from cxr_triage.worklist.ranking import as_ordered
from cxr_triage.worklist.records import Arrival, Outcome, Rank
from cxr_triage.worklist.store import Store

log = logging.getLogger(__name__)

_FAULT = Outcome(
    Rank.NOT_ASSESSED, "The service failed on this film. Its log says where.", cause="internal_error"
)


@dataclass(frozen=True)
class Intake:
    assess: Callable[[bytes], Assessment]
    store: Store
    kinds: Collection[Kind]
    """Those that have somewhere to go."""

    def receive(self, content: bytes, *, study_uid: str | None = None) -> Receipt:
        """Returns after the commit. With `study_uid`, an instance of any other study is refused."""
        try:
            header = read_header(content)
        except FilmError as error:
            return _refuse(Receipt(), Failure.CANNOT_UNDERSTAND, error.code)
        arrival = arrival_of(header)
        receipt = Receipt(text_of(header, "SOPClassUID"), arrival.sop_instance_uid)
        if not (arrival.study_uid and arrival.sop_instance_uid):
            return _refuse(receipt, Failure.NOT_AS_ITS_CLASS, "missing_uid")
        if study_uid not in (None, arrival.study_uid):
            return _refuse(receipt, Failure.OTHER_STUDY, "other_study")
        if text_of(header, "Manufacturer") == MANUFACTURER:
            return receipt

        try:
            outcome, parcels = self._examine(content, header, arrival)
        except Exception:  # List it for the reader, and have the sender try again.
            log.exception("A film could not be assessed", extra={"study": arrival.study_id})
            outcome, parcels, receipt = _FAULT, [], replace(receipt, failure=Failure.PROCESSING)
        if Kind.WEBHOOK in self.kinds:
            parcels.append(Parcel(Kind.WEBHOOK))
        with STAGE_SECONDS.labels("store").time():
            self.store.add(arrival, outcome, parcels)
        return receipt

    def _examine(self, content: bytes, header: Dataset, arrival: Arrival) -> tuple[Outcome, list[Parcel]]:
        try:
            assessment = self.assess(content)
        except FilmError as error:
            REFUSALS.labels(error.code).inc()
            return outcomes.refused(error, header, content), []
        outcome = outcomes.assessed(assessment)
        if Kind.REPORT not in self.kinds:
            return outcome, []
        rank, reason = as_ordered(outcome.rank, outcome.reason, arrival.requested)
        raised = replace(assessment, priority=Priority[rank.name], reason=reason)
        result = Result.of(raised).model_dump_json()
        return outcome, [Parcel(Kind.REPORT, result), Parcel(Kind.OVERLAY, result, raised.overlay())]


def _refuse(receipt: Receipt, failure: Failure, code: str) -> Receipt:
    REFUSALS.labels(code).inc()
    log.warning("An instance was refused", extra={"cause": code})
    return replace(receipt, failure=failure)
