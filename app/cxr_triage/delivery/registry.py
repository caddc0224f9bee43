"""The destinations that the settings ask for."""

from cxr_triage.delivery.destination import Destination
from cxr_triage.delivery.settings import DICOM_SCHEMES, DeliverySettings


def open_destinations(settings: DeliverySettings, *, name_diseases: bool = False) -> list[Destination]:
    """Make a destination for each URL that is set. None of them connects before it is used.

    Each is imported only here, so that start-up does not wait for the library of an unused protocol.
    """
    destinations: list[Destination] = []
    if settings.pacs_url and settings.pacs_url.scheme in DICOM_SCHEMES:
        from cxr_triage.delivery.cstore import CStoreDestination

        destinations.append(CStoreDestination(settings.pacs_url, settings, name_diseases=name_diseases))
    elif settings.pacs_url:
        from cxr_triage.delivery.stow import StowDestination

        destinations.append(StowDestination(settings.pacs_url, settings, name_diseases=name_diseases))
    if settings.hl7_url:
        from cxr_triage.delivery.hl7 import Hl7Destination

        destinations.append(Hl7Destination(settings.hl7_url, settings, name_diseases=name_diseases))
    if settings.fhir_url:
        from cxr_triage.delivery.fhir import FhirDestination

        destinations.append(FhirDestination(settings.fhir_url, settings, name_diseases=name_diseases))
    if settings.webhook_url:
        from cxr_triage.delivery.webhook import WebhookDestination

        destinations.append(WebhookDestination(settings.webhook_url, settings))
    return destinations
