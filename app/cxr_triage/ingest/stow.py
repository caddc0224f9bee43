"""The Store Instances Response of PS3.18 Annex I, as JSON and as XML."""

import json
from collections.abc import Sequence
from xml.etree import ElementTree

from pydicom import DataElement, Dataset, config

from cxr_triage.ingest.intake import StoreStatus

JSON = "application/dicom+json"
XML = "application/dicom+xml"


def http_status(statuses: Sequence[StoreStatus]) -> int:
    """Return 200 if every instance is committed, 202 if some are, and 409 if none is."""
    failed = [status.failure is not None for status in statuses]
    if all(failed):
        return 409
    return 202 if any(failed) else 200


def write_response(statuses: Sequence[StoreStatus], media_type: str) -> bytes:
    """Write the answer for each instance, in the media type `JSON` or `XML`."""
    response = _response(statuses)
    if media_type == JSON:
        return json.dumps(response.to_json_dict(), sort_keys=True).encode()
    root = ElementTree.Element("NativeDicomModel", xmlns="http://dicom.nema.org/PS3.19/models/NativeDICOM")
    _add_xml(root, response)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _response(statuses: Sequence[StoreStatus]) -> Dataset:
    """Each Retrieve URL is empty, since no instance can be fetched from here."""
    response = Dataset()
    response.RetrieveURL = None
    for status in statuses:
        item = Dataset()
        if status.sop_instance_uid:
            # The sender matches on its own UIDs, valid or not.
            item.add(
                DataElement(
                    "ReferencedSOPClassUID", "UI", status.sop_class_uid, validation_mode=config.IGNORE
                )
            )
            item.add(
                DataElement(
                    "ReferencedSOPInstanceUID", "UI", status.sop_instance_uid, validation_mode=config.IGNORE
                )
            )
        if status.failure is None:
            sequence = "ReferencedSOPSequence"
            item.RetrieveURL = None
        else:
            sequence = "FailedSOPSequence" if status.sop_instance_uid else "OtherFailuresSequence"
            item.FailureReason = int(status.failure)
        response.setdefault(sequence, []).value.append(item)
    return response


def _add_xml(parent: ElementTree.Element, dataset: Dataset) -> None:
    """pydicom has no writer for the Native DICOM Model of PS3.19."""
    for element in dataset:
        names = {"tag": f"{element.tag:08X}", "vr": str(element.VR), "keyword": element.keyword}
        attribute = ElementTree.SubElement(parent, "DicomAttribute", names)
        if element.VR == "SQ":
            for number, item in enumerate(element.value, 1):
                _add_xml(ElementTree.SubElement(attribute, "Item", number=str(number)), item)
            continue
        values = element.value if element.VM > 1 else [element.value] * element.VM
        for number, value in enumerate(values, 1):
            ElementTree.SubElement(attribute, "Value", number=str(number)).text = str(value)
