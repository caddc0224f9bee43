"""The one place that builds the service's parts from its settings, and starts and stops them.

Nothing here knows of HTTP. The routes and the listeners use the same `Services`.
"""

import logging
import math
import threading
from contextlib import ExitStack
from functools import partial
from typing import Self

from cxr_triage.delivery.registry import open_destinations
from cxr_triage.delivery.worker import DeliveryWorker
from cxr_triage.imaging import Film, decode
from cxr_triage.inference.session import CUDA
from cxr_triage.ingest.intake import Intake, StoreStatus
from cxr_triage.ingest.listeners import open_listeners
from cxr_triage.metrics import FILMS, STAGE_SECONDS, UNDELIVERED, DatabaseSample
from cxr_triage.runtime.settings import ServiceSettings
from cxr_triage.runtime.workers import WorkerPool, count_workers
from cxr_triage.settings import MIB
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.pipeline import Pipeline, Task, open_pipeline
from cxr_triage.validation.monitoring.candidate import Candidate
from cxr_triage.validation.monitoring.monitor import Monitor
from cxr_triage.validation.monitoring.recorder import Recorder
from cxr_triage.worklist.audit import AuditTrail, dicom_actor, record_transition
from cxr_triage.worklist.database import describe_database, open_database
from cxr_triage.worklist.listing import Listing
from cxr_triage.worklist.outbox import Outbox
from cxr_triage.worklist.presence import Presence
from cxr_triage.worklist.repository import Repository
from cxr_triage.worklist.rules import Transition

log = logging.getLogger(__name__)

_HOUSEKEEPING_SECONDS = 30
_PAUSE_SECONDS = 0.1  # Housekeeping pauses between batches, since SQLite has one writer and films come first.


class Services:
    """Everything that a running service is made of. Entering it starts the background work."""

    def __init__(self, settings: ServiceSettings, pipeline: Pipeline | None = None) -> None:
        self.settings = settings
        self.pipeline = pipeline or open_pipeline(settings)
        self.workers = WorkerPool(
            count_workers(settings, on_gpu=self.pipeline.default.provider == CUDA),
            max_queue=settings.max_queue,
            max_bytes=settings.max_buffered_mib * MIB,
        )
        destinations = (
            [] if settings.shadow else open_destinations(settings, name_diseases=settings.name_diseases)
        )
        subscriptions = [wanted for destination in destinations for wanted in destination.subscriptions]
        url = settings.database_url.get_secret_value() if settings.database_url else None
        self.engine = open_database(url, data_dir=settings.data_dir)
        self.audit = AuditTrail(self.engine)
        self.monitor = Monitor(self.engine)
        self._candidate = self._open_candidate()
        recorder = Recorder(self.pipeline.bundle.manifest, shadow=settings.shadow, candidate=self._candidate)
        self.repository = Repository(
            self.engine, settings, subscriptions=subscriptions, observers=[record_transition, recorder]
        )
        self.listing = Listing(self.engine)
        self.presence = Presence(self.engine)
        self.outbox = Outbox(self.engine)
        self.delivery_workers = [DeliveryWorker(self.outbox, destination) for destination in destinations]
        self.repository.on_commit.append(self._wake_delivery)
        self.intake = Intake(self._assess_film, self.repository, settings)
        self._stopping = threading.Event()
        self._running = ExitStack()

    def __enter__(self) -> Self:
        self._log_configuration()
        with ExitStack() as stack:
            stack.callback(self.engine.dispose)
            stack.callback(self.workers.close)
            for worker in self.delivery_workers:
                worker.start()
                stack.callback(worker.stop)
            if self._candidate:
                self._candidate.start()
                stack.callback(self._candidate.stop)
            UNDELIVERED.set_function(DatabaseSample(lambda: self.outbox.backlog().total))
            stack.callback(UNDELIVERED.set_function, lambda: math.nan)
            housekeeper = threading.Thread(target=self._keep_house, name="housekeeping", daemon=True)
            housekeeper.start()
            stack.callback(housekeeper.join, timeout=1)  # A frozen database must not hold up the exit.
            stack.callback(self._stopping.set)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def assess(self, content: bytes, *, task: Task | None = None, model: str | None = None) -> Assessment:
        """Decode and assess a film, with its metrics. This takes a core, so call it on one of `workers`."""
        with STAGE_SECONDS.labels("decode").time():
            film = decode(content)
        return self._assess_film(film, task=task, model=model)

    def receive(self, content: bytes, *, too_large: bool = False, sender: str = "") -> StoreStatus:
        """Take in an instance that came by C-STORE from the AE title `sender`, and commit it.

        The caller has counted `content` with `workers.hold` as it arrived, and releases it afterwards.
        If the queue is full, `OverloadedError` is raised.
        """
        examine = partial(self.intake.examine, content, too_large=too_large, sender=sender)
        return self.intake.commit(self.workers.call(examine), sent_by=dicom_actor(sender))

    def listen(self, host: str) -> None:
        """Start the C-STORE and HL7 listeners that have a port. `host` is the address that HTTP is on.

        When the service stops they stop first, so that their last commits succeed.
        """
        listeners = open_listeners(
            self.settings,
            self.settings,
            host=host,
            receive=self.receive,
            capacity=self.workers,
            apply=self.repository.apply,
        )
        for listener in listeners:
            listener.start()
            self._running.callback(listener.stop)

    def _log_configuration(self) -> None:
        """Say what is really in use, so that a setting that did not take effect can be seen."""
        for session in self.pipeline.sessions.values():
            details = {
                "model": session.manifest.name,
                "version": session.manifest.version,
                "provider": session.provider,
                "default": session is self.pipeline.default,
                "findings": [spec.name for spec in session.manifest.looks_for],
            }
            log.info("Model loaded", extra=details)
        log.info("Database opened", extra={"address": describe_database(self.engine.url)})
        for name, key in self.settings.api_keys.items():
            log.info("Key loaded", extra={"key": name, "roles": sorted(key.roles)})
        for worker in self.delivery_workers:
            details = {"destination": worker.destination.name, "address": worker.destination.address}
            log.info("Sending results", extra=details)
        if self.settings.shadow:
            log.warning("Shadow mode is on: films are assessed and recorded, but no result is sent")
        elif not self.delivery_workers:
            log.info("No destination is set, so results stay in the worklist")

    def _assess_film(self, film: Film, *, task: Task | None = None, model: str | None = None) -> Assessment:
        with STAGE_SECONDS.labels("infer").time():
            assessment = self.pipeline.assess(film, task=task, model=model)
        FILMS.labels(assessment.priority).inc()
        return assessment

    def _open_candidate(self) -> Candidate | None:
        if self.settings.candidate_dir is None:
            return None
        return Candidate(
            self.settings.candidate_dir,
            self.settings,
            live=self.pipeline.bundle,
            engine=self.engine,
            is_busy=lambda: self.workers.is_busy,
        )

    def _wake_delivery(self, transitions: list[Transition]) -> None:
        if any(transition.messages for transition in transitions):
            for worker in self.delivery_workers:
                worker.wake()

    def _keep_house(self) -> None:
        chores = (self._review_priors, self.repository.promote_overdue, self._expire, self.monitor.catch_up)
        while not self._stopping.is_set():
            for chore in chores:
                try:
                    chore()
                except Exception:  # One that keeps failing must not stop the others.
                    log.exception("Housekeeping failed")
                if self._stopping.is_set():
                    return
            self._stopping.wait(_HOUSEKEEPING_SECONDS)

    def _review_priors(self) -> None:
        while self.repository.review_priors():
            if self._stopping.wait(_PAUSE_SECONDS):
                return

    def _expire(self) -> None:
        while count := self.repository.expire():
            log.info("Studies expired", extra={"count": count})
            if self._stopping.wait(_PAUSE_SECONDS):
                return
