"""A candidate model, which assesses the same films as the live one so that the two can be compared."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from cxr_triage.errors import FilmError, SetupError
from cxr_triage.imaging import Film
from cxr_triage.inference.bundle import Bundle, find_bundles
from cxr_triage.settings import PREFIX, Settings
from cxr_triage.triage.pipeline import Pipeline
from cxr_triage.triage.priority import Priority
from cxr_triage.validation.monitoring.record import CandidateEntry, FilmEntry, Result, append

log = logging.getLogger(__name__)

_MOST_WAITING = 32
"""A waiting film holds up to 1 MiB. In a longer burst the oldest go uncompared."""

_PAUSE_SECONDS = 0.05


class Candidate:
    """Assesses films on a thread of its own, and only while the service has a core to spare.

    Its results go to the monitoring record and nowhere else.
    """

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        *,
        live: Bundle,
        engine: sa.Engine,
        is_busy: Callable[[], bool],
    ) -> None:
        bundle = Bundle.open(folder)
        self.name = Result.name_of(bundle.manifest)
        self._pipeline = open_candidate_pipeline(bundle, live, settings)
        self._engine = engine
        self._is_busy = is_busy
        self._waiting: deque[tuple[FilmEntry, Film]] = deque(maxlen=_MOST_WAITING)
        self._offered = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, name="candidate", daemon=True)

    def start(self) -> None:
        """Begin to assess the films that are offered."""
        log.info("Comparing a candidate model", extra={"model": self.name})
        self._thread.start()

    def stop(self) -> None:
        """Finish the film in hand, and drop those that wait."""
        self._stopping.set()
        self._offered.set()
        self._thread.join()

    def offer(self, entry: FilmEntry, film: Film) -> None:
        """Queue a film that the live model has assessed. This never waits.

        If the film's transaction is then rolled back, its result matches no film and is never counted.
        """
        self._waiting.append((entry, film))
        self._offered.set()

    def _work(self) -> None:
        while not self._stopping.is_set():
            self._offered.wait()
            self._offered.clear()
            self._stopping.wait(_PAUSE_SECONDS)  # The film's sender gets its answer first.
            while self._waiting and not self._stopping.is_set():
                if self._is_busy():
                    self._stopping.wait(_PAUSE_SECONDS)
                    continue
                try:
                    self._compare(*self._waiting.popleft())
                except Exception:
                    log.exception("The candidate model's result could not be recorded")

    def _compare(self, entry: FilmEntry, film: Film) -> None:
        try:
            result = Result.of(self._pipeline.assess(film)).model_copy(update={"model": self.name})
        except FilmError as error:
            result = Result(model=self.name, priority=Priority.NOT_ASSESSED, refusal=error.code)
        with self._engine.begin() as connection:
            append(connection, CandidateEntry(study=entry.study, film=entry.film, at=entry.at, result=result))


def open_candidate_pipeline(candidate: Bundle, live: Bundle, settings: Settings) -> Pipeline:
    """Load the pipeline that the site would run if it served the candidate, with the site's add-ons."""
    manifest = candidate.manifest
    if not (manifest.thresholds or manifest.is_add_on):
        message = f"{PREFIX}CANDIDATE_DIR: {manifest.name} sets no priority, so there is nothing to compare."
        raise SetupError("bad_setting", message)
    default = live if manifest.is_add_on else candidate
    add_ons = [bundle for bundle in find_bundles(settings.models_dir).values() if bundle.manifest.is_add_on]
    bundles = {bundle.manifest.name: bundle for bundle in (*add_ons, default, candidate)}
    return Pipeline(
        bundles, device=settings.device, default=default.manifest.name, adult_age=settings.adult_age
    )
