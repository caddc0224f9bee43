"""What a hospital's systems send: films by C-STORE, and HL7 v2 messages by python-hl7's client."""

import io
import itertools
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime

import hl7
from hl7.client import MLLPClient, MLLPException
from pydicom import dcmread
from pynetdicom import AE

from tests.parts import dcmtk

SENDERS = "PACS@127.0.0.1"

_CONTROL_IDS = itertools.count(1)


def run_dcmtk(program, *arguments):
    """Run one of DCMTK's programs to its end."""
    return subprocess.run([dcmtk(program), *map(str, arguments)], capture_output=True, text=True, timeout=60)


@contextmanager
def association(port, *contexts, calling="PACS", called="CXRTRIAGE", source="127.0.0.1", **options):
    """Ask for an association. Each context is a SOP class and its transfer syntaxes."""
    entity = AE(calling)
    for context in contexts:
        entity.add_requested_context(*context)
    requested = entity.associate("127.0.0.1", port, ae_title=called, bind_address=(source, 0), **options)
    try:
        yield requested
    finally:
        requested.release()


def c_store(port, content, **options):
    """Send a DICOM file in an association of its own. Return the status, or None if none came."""
    dataset = dcmread(io.BytesIO(content))
    with association(port, (dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID), **options) as opened:
        try:
            return opened.send_c_store(dataset).get("Status")
        except RuntimeError:  # The association was refused, or has been lost.
            return None


def segment(name, **fields):
    """Write a segment from fields that are named by number, as in `segment("PID", f3="P-1")`."""
    values = {int(key[1:]): value for key, value in fields.items()}
    first = 2 if name == "MSH" else 1
    return "|".join([name, *(values.get(number, "") for number in range(first, max(values, default=0) + 1))])


def message(kind, *segments, **header):
    """Write a message of this type. `header` replaces fields of MSH."""
    fields = {
        "f2": "^~\\&",
        "f3": "RIS",
        "f4": "GENERAL",
        "f7": f"{datetime.now(UTC):%Y%m%d%H%M%S%z}",
        "f9": kind,
        "f10": f"M{next(_CONTROL_IDS)}",
        "f11": "P",
        "f12": "2.5.1",
    }
    return "".join(f"{line}\r" for line in (segment("MSH", **fields | header), *segments))


def order(patient="P-1", accession="A-1", priority="S", *, control="NW", **header):
    """Write an ORM^O01 with its values where IHE puts them."""
    return message(
        "ORM^O01",
        segment("PID", f3=f"{patient}^^^GENERAL^MR", f5="Doe^Jane"),
        segment("ORC", f1=control, f2="PLACER", f3="FILLER", f7=f"^^^^^{priority}"),
        segment("OBR", f2="PLACER", f3="FILLER", f4="XCHEST^Chest", f18=accession),
        **header,
    )


def report(patient="P-1", accession="A-1", status="F", *, at="", **header):
    """Write a radiologist's ORU^R01."""
    return message(
        "ORU^R01",
        segment("PID", f3=f"{patient}^^^GENERAL^MR", f5="Doe^Jane"),
        segment("OBR", f4="XCHEST^Chest", f18=accession, f22=at, f25=status, f32="R7&Roe&Richard"),
        segment("OBX", f2="TX", f3="IMP", f5="No acute finding.", f11=status),
        **header,
    )


def update(patient="P-1", name="Doe^Janet", *, merged=None, **header):
    """Write an A08 or, given the number of a record that goes, an A40."""
    details = segment("PID", f3=f"{patient}^^^GENERAL^MR", f5=name)
    if merged:
        return message("ADT^A40", details, segment("MRG", f1=f"{merged}^^^GENERAL^MR"), **header)
    return message("ADT^A08", details, **header)


def send_hl7(port, text):
    """Send text or bytes. Return the acknowledgement as python-hl7 reads it, or None if none came."""
    with MLLPClient("127.0.0.1", port, timeout=60) as client:
        try:
            answer = client.send_message(text)
        except MLLPException:  # The connection was closed before a whole answer came.
            return None
    return hl7.parse(answer.strip(b"\x0b\x1c\r"), encoding="latin-1")


def is_accepted(port, text):
    """Send a message, and say whether it got an AA."""
    answer = send_hl7(port, text)
    return answer is not None and answer["MSA.1"] == "AA"
