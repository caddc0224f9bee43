"""Films of today, and STOW-RS by hand."""

import io
from datetime import date

from pydicom import Dataset, dcmread, uid

from tests import films

CONTENT_TYPE = 'multipart/related; type="application/dicom"; boundary=cut'


def film(pixels=None, **tags):
    return films.dicom(pixels, **{"StudyDate": f"{date.today():%Y%m%d}", **tags})


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def key_object(content, title="113037", *, as_evidence=True):
    """A Key Object Selection for this film, under its patient. By default it is a rejection note."""
    source = parse(content)
    reference = item(ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=source.SOPInstanceUID)
    series = item(SeriesInstanceUID=source.SeriesInstanceUID, ReferencedSOPSequence=[reference])
    study = item(StudyInstanceUID=source.StudyInstanceUID, ReferencedSeriesSequence=[series])
    return film(
        SOPClassUID=uid.KeyObjectSelectionDocumentStorage,
        Modality="KO",
        PixelData=None,
        ConceptNameCodeSequence=[item(CodeValue=title, CodingSchemeDesignator="DCM", CodeMeaning="Title")],
        CurrentRequestedProcedureEvidenceSequence=[study] if as_evidence else None,
        ContentSequence=None if as_evidence else [item(ReferencedSOPSequence=[reference])],
        **{
            keyword: source[keyword].value
            for keyword in ("StudyInstanceUID", "PatientID", "PatientName", "AccessionNumber")
        },
    )


def multipart(*contents, boundary="cut"):
    head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    return b"".join(head + content + b"\r\n" for content in contents) + f"--{boundary}--\r\n".encode()


def stow(http, *contents, path="/dicomweb/studies", **headers):
    return http.post(path, content=multipart(*contents), headers={"Content-Type": CONTENT_TYPE, **headers})


def listed(http, **filters):
    return http.get("/v1/worklist", params=filters).raise_for_status().json()["studies"]


def undelivered(http):
    return http.get("/v1/deliveries").raise_for_status().json()["results"]


def parse(content):
    return dcmread(io.BytesIO(content))


def file_in(request):
    """The one part of a STOW-RS request."""
    return request.body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]
