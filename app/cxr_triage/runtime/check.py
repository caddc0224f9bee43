"""`cxr-triage check`: try each part that the settings configure, and say what is wrong with it.

It is safe beside a running service. It migrates no database, keeps no port, and sends no patient data.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from cxr_triage.delivery.registry import open_destinations
from cxr_triage.errors import TriageError
from cxr_triage.inference.bundle import Bundle
from cxr_triage.ingest.listeners import open_listeners
from cxr_triage.ingest.tcp import is_loopback, tls_context
from cxr_triage.runtime.settings import ServiceSettings
from cxr_triage.runtime.workers import WorkerPool
from cxr_triage.settings import PREFIX
from cxr_triage.triage.pipeline import open_pipeline
from cxr_triage.validation.monitoring.candidate import open_candidate_pipeline
from cxr_triage.worklist.database import check_database


@dataclass(frozen=True)
class CheckResult:
    """What was found about one part."""

    part: str
    passed: bool
    message: str


def run_checks(settings: ServiceSettings, *, host: str) -> Iterator[CheckResult]:
    """Yield a result for each part, going on past any that fails. `host` is the `--host` of `serve`."""
    yield _attempt("Model", partial(_check_models, settings))
    yield _attempt("Database", partial(_check_database, settings))
    if settings.api_keys:
        roles = (f"{name} is {'+'.join(sorted(key.roles))}" for name, key in settings.api_keys.items())
        yield CheckResult("Keys", True, f"{', '.join(roles)}.")
    elif not is_loopback(host):
        yield CheckResult("Keys", False, f"Without {PREFIX}API_KEYS the service will not listen on {host}.")
    if settings.tls_cert:
        yield _attempt("HTTPS", partial(_check_certificate, settings))
    yield from _check_listeners(settings, host)
    yield from _check_destinations(settings)


def _attempt(part: str, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(part, True, check())
    except TriageError as error:
        return CheckResult(part, False, error.message)


def _check_models(settings: ServiceSettings) -> str:
    pipeline = open_pipeline(settings)
    manifest = pipeline.default.manifest
    findings = ", ".join(spec.words for spec in pipeline.findings)
    provider = pipeline.default.provider
    message = f"{manifest.name} {manifest.version} runs on {provider}, and looks for {findings}."
    if settings.candidate_dir:
        candidate = Bundle.open(settings.candidate_dir)
        open_candidate_pipeline(candidate, pipeline.bundle, settings)
        message += f" The candidate {candidate.manifest.name} {candidate.manifest.version} loads too."
    return message


def _check_database(settings: ServiceSettings) -> str:
    url = settings.database_url.get_secret_value() if settings.database_url else None
    return check_database(url, data_dir=settings.data_dir)


def _check_certificate(settings: ServiceSettings) -> str:
    tls_context("TLS", settings.tls_cert, settings.tls_key, None)
    return "The certificate and its key fit each other."


def _check_listeners(settings: ServiceSettings, host: str) -> Iterator[CheckResult]:
    no_room = WorkerPool(1, max_queue=0, max_bytes=0)
    try:
        listeners = open_listeners(
            settings, settings, host=host, receive=_not_serving, capacity=no_room, apply=_not_serving
        )
    except TriageError as error:
        yield CheckResult("Listeners", False, error.message)
        return
    for listener in listeners:
        yield _attempt(f"{listener.name} listener", listener.check)


def _not_serving(*_arguments: object, **_options: object) -> NoReturn:
    raise RuntimeError("A listener that is only being checked takes nothing in.")


def _check_destinations(settings: ServiceSettings) -> Iterator[CheckResult]:
    try:
        destinations = open_destinations(settings)
    except TriageError as error:
        yield CheckResult("Destinations", False, error.message)
        return
    for destination in destinations:
        with closing(destination):
            yield _attempt(f"{destination.name} at {destination.address}", destination.check)
    if not destinations:
        yield CheckResult("Destinations", True, "None is set, so results stay in the worklist.")
    elif settings.shadow:
        yield CheckResult("Shadow mode", True, "It is on, so no result will be sent.")
