"""The Store Instances Response of PS3.18 Annex I, as we write it and as a PACS does."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any
from xml.etree import ElementTree

from pydicom.datadict import keyword_for_tag

JSON, XML = "application/dicom+json", "application/dicom+xml"

_RETRIEVE_URL, _SOP_CLASS, _SOP_INSTANCE, _REASON = "00081190", "00081150", "00081155", "00081197"
_FAILED, _STORED, _OTHER_FAILURES = "00081198", "00081199", "0008119A"

Attributes = dict[str, dict[str, Any]]
"""A data set in the JSON model of PS3.18 Annex F."""


class Failure(IntEnum):
    PROCESSING = 0x0110
    DUPLICATE = 0x0111
    NOT_AS_ITS_CLASS = 0xA900
    CANNOT_UNDERSTAND = 0xC000
    OTHER_STUDY = 0xC409


@dataclass(frozen=True)
class Receipt:
    sop_class_uid: str = ""
    sop_instance_uid: str = ""
    failure: Failure | None = None


def status_of(receipts: Sequence[Receipt]) -> int:
    failed = [receipt.failure is not None for receipt in receipts]
    return 409 if all(failed) else 202 if any(failed) else 200


def write_response(receipts: Sequence[Receipt], media_type: str) -> bytes:
    """Each Retrieve URL is empty, since no instance can be fetched from here."""
    response: Attributes = {_RETRIEVE_URL: {"vr": "UR"}}
    for receipt in receipts:
        item = {
            _SOP_CLASS: _attribute("UI", receipt.sop_class_uid),
            _SOP_INSTANCE: _attribute("UI", receipt.sop_instance_uid),
        }
        reason = {_REASON: _attribute("US", receipt.failure)}
        if receipt.failure is None:
            sequence, item = _STORED, item | {_RETRIEVE_URL: {"vr": "UR"}}
        else:
            sequence, item = (
                (_FAILED, item | reason) if receipt.sop_instance_uid else (_OTHER_FAILURES, reason)
            )
        response.setdefault(sequence, {"vr": "SQ", "Value": []})["Value"].append(item)
    response = dict(sorted(response.items()))
    if media_type == JSON:
        return json.dumps(response).encode()
    root = ElementTree.Element("NativeDicomModel", xmlns="http://dicom.nema.org/PS3.19/models/NativeDICOM")
    _add_xml(root, response)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def read_failures(body: bytes) -> list[int]:
    """The Failure Reason of each failure that a response lists. ValueError if it is no such response."""
    try:
        if body.lstrip().startswith(b"<"):
            return _failures_in_xml(ElementTree.fromstring(body.lstrip()))
        response = json.loads(body)
        return [
            code
            for part in (response if isinstance(response, list) else [response])
            for code in _failures_in_json(part)
        ]
    except (AttributeError, TypeError, ElementTree.ParseError) as error:
        raise ValueError from error


def _failures_in_json(response: Attributes) -> list[int]:
    response = {f"{int(tag, 16):08X}": attribute for tag, attribute in response.items()}
    items = [item for tag in (_FAILED, _OTHER_FAILURES) for item in response.get(tag, {}).get("Value") or ()]
    return [int((item.get(_REASON, {}).get("Value") or [Failure.PROCESSING])[0]) for item in items]


def _failures_in_xml(root: ElementTree.Element) -> list[int]:
    if not root.tag.endswith("NativeDicomModel"):
        raise ValueError
    items = [item for tag in (_FAILED, _OTHER_FAILURES) for item in root.findall(f"*[@tag='{tag}']/*")]
    return [int(item.findtext(f"*[@tag='{_REASON}']/*") or Failure.PROCESSING) for item in items]


def _attribute(vr: str, value: str | int | None) -> dict[str, Any]:
    return {"vr": vr, "Value": [value]} if value else {"vr": vr}


def _add_xml(parent: ElementTree.Element, attributes: Attributes) -> None:
    for tag, attribute in attributes.items():
        names = {"tag": tag, "vr": attribute["vr"], "keyword": keyword_for_tag(int(tag, 16))}
        element = ElementTree.SubElement(parent, "DicomAttribute", names)
        for number, value in enumerate(attribute.get("Value", ()), 1):
            if isinstance(value, dict):
                _add_xml(ElementTree.SubElement(element, "Item", number=str(number)), value)
            else:
                ElementTree.SubElement(element, "Value", number=str(number)).text = str(value)
