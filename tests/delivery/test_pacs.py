"""Results to a PACS, by STOW-RS and by C-STORE."""

import json
import subprocess

import pytest
from pydicom import uid
from pynetdicom import AE, evt

from cxr_triage.delivery.destination import DeliveryError, OutageError
from cxr_triage.imaging import open_dicom
from tests.delivery.messages import deliver, destination, result, small_film, withdrawal
from tests.machine import free_port, need
from tests.parts import Orthanc, Storescp
from tests.sending import file_in, parse

REPORT = result("report")
CHINESE = b"Zhang^XiaoDong=\x1b$)A\xd5\xc5^\x1b$)A\xd0\xa1\xb6\xab="


def failure(reason):
    item = {"00081197": {"vr": "US", "Value": [reason]}}
    return json.dumps({"00081198": {"vr": "SQ", "Value": [item]}}).encode()


def xml(*reasons):
    items = "".join(f'<Item><A tag="00081197"><Value>{reason}</Value></A></Item>' for reason in reasons)
    return f'<NativeDicomModel><A tag="00081198">{items}</A></NativeDicomModel>'.encode()


def all_kinds(report):
    return [report, report.replace(kind="overlay"), withdrawal(report).replace(kind="rejection")]


@pytest.fixture(scope="module")
def report_file():
    return destination(pacs_url="http://127.0.0.1:1").render(REPORT, None)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Run an Orthanc that speaks both protocols."""
    port = free_port()
    orthanc = Orthanc(tmp_path_factory.mktemp("pacs") / "orthanc", dicom_port=port)
    orthanc.dicom_address = f"127.0.0.1:{port}"
    orthanc.settings = {name.lower(): value for name, value in orthanc.variables.items()}
    yield orthanc.start()
    orthanc.http.close()
    orthanc.kill()


@pytest.fixture
def storescp(tmp_path):
    """Return a function that starts DCMTK's server with some options."""
    started = []
    yield lambda *options: started.append(Storescp(tmp_path / "inbox", *options).start()) or started[-1]
    for program in started:
        program.kill()


@pytest.fixture
def scripted_pacs():
    """Return a function that starts a PACS which takes only reports, and answers with some status."""
    entity = AE("PACS")
    entity.add_supported_context(uid.Comprehensive3DSRStorage)

    def start(status):
        server = entity.start_server(
            ("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, lambda event: status)]
        )
        return destination(pacs_url=f"dicom://PACS@127.0.0.1:{server.server_address[1]}")

    yield start
    entity.shutdown()


@pytest.mark.parametrize(
    "answer",
    [(200, b""), (202, b"{}"), (200, xml()), (409, failure(0x0111)), (409, failure(45070))],
    ids=["empty", "json", "xml", "duplicate", "Azure's duplicate"],
)
def test_an_answer_that_lists_no_failure_or_a_duplicate_is_a_delivery(receiver, report_file, answer):
    receiver.answer = lambda _: answer
    destination(pacs_url=f"{receiver.url}/dicom-web/", pacs_token="token\n").send(REPORT, report_file)

    (request,) = receiver.requests
    assert (request.path, request.headers["authorization"]) == ("/dicom-web/studies", "Bearer token")
    assert file_in(request) == report_file


@pytest.mark.parametrize(
    ("answer", "kind", "error"),
    [
        ((200, failure(0x0110)), DeliveryError, "200 with failure reason 0110"),
        ((202, xml(0xA900)), DeliveryError, "202 with failure reason A900"),
        ((409, failure(45071)), DeliveryError, "409 with failure reason B00F"),
        (
            (200, b'[{"0008119a": {"vr": "SQ", "Value": [{}]}}]'),
            DeliveryError,
            "200 with failure reason 0110",
        ),
        ((400, b"Doe^Jane"), DeliveryError, "400"),
        ((409, failure(0xA700)), OutageError, "409 with failure reason A700"),
        ((202, b""), OutageError, "202 with no STOW-RS response"),
        ((200, b"<html>Log in</html>"), OutageError, "200 with no STOW-RS response"),
        ((200, b'{"error": "Doe^Jane"}'), OutageError, "200 with no STOW-RS response"),
        ((200, b"[" * 100_000), OutageError, "200 with no STOW-RS response"),
        ((307, b"", ("Location", "/elsewhere")), OutageError, "307"),
        ((500, b"{}"), OutageError, "500"),
    ],
    ids=range(12),
)
def test_any_other_answer_is_a_failure_that_quotes_nothing(receiver, report_file, answer, kind, error):
    receiver.answer = lambda _: answer

    with pytest.raises(DeliveryError) as raised:
        destination(pacs_url=receiver.url).send(REPORT, report_file)
    assert (raised.type, str(raised.value)) == (kind, f"The PACS answered {error}.")
    assert [request.path for request in receiver.requests] == ["/studies"]


@pytest.mark.parametrize("protocol", ["STOW-RS", "C-STORE"])
def test_orthanc_stores_each_kind_once_however_often_it_is_sent(archive, protocol):
    settings = (
        archive.settings
        if protocol == "STOW-RS"
        else {"pacs_url": f"dicom://ORTHANC@{archive.dicom_address}"}
    )
    pacs = destination(**settings)
    before = set(archive.instances())

    assert pacs.check().startswith("It answered")
    assert set(archive.instances()) == before
    for message in all_kinds(report := result("report")):
        pacs.send(message, deliver(pacs, message))
    stored = [one for one in map(parse, archive.files()) if one.StudyInstanceUID == report.header.study_uid]
    assert sorted(one.Modality for one in stored) == ["KO", "OT", "SR"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pacs_password": "wrong"}, "401 to a search. Check the credentials"),
        ({"pacs_url": "{root}/dicomweb"}, "404 to a search. Check the URL"),
    ],
)
def test_check_says_what_is_wrong_with_dicomweb(archive, settings, cause):
    root = str(archive.http.base_url).rstrip("/")
    settings = {name: value.format(root=root) for name, value in settings.items()}

    with pytest.raises(DeliveryError, match=cause):
        destination(**archive.settings | settings).check()


def test_check_takes_no_login_page_for_a_pacs(receiver):
    receiver.answer = lambda _: (200, b"<html>Log in</html>")

    with pytest.raises(DeliveryError, match="other than DICOMweb"):
        destination(pacs_url=receiver.url).check()


def test_check_names_an_ae_title_that_the_pacs_does_not_know(archive):
    with pytest.raises(OutageError, match="from US to WRONG: Called AE title not recognised"):
        destination(pacs_url=f"dicom://WRONG@{archive.dicom_address}", pacs_calling_aet="US").check()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("option", "syntax"), [("+xe", "1.2.840.10008.1.2.1"), ("+xi", "1.2.840.10008.1.2")])
def test_dcmtk_gets_a_name_s_own_bytes_in_either_transfer_syntax(storescp, option, syntax):
    pacs = storescp(option, "--bit-preserving")
    name = CHINESE + b" " * (len(CHINESE) % 2)
    content = small_film(SpecificCharacterSet=["", "ISO 2022 IR 58"], PatientName="x" * len(name))
    for message in all_kinds(result("report", content.replace(b"x" * len(name), name))):
        deliver(destination(pacs_url=pacs.url), message)

    assert [open_dicom(file).stored_bytes("PatientName") for file in pacs.files()] == [name] * 3
    assert {parse(file).file_meta.TransferSyntaxUID for file in pacs.files()} == {syntax}


def test_dcmtk_is_called_over_tls_only_with_a_trusted_certificate(storescp, tmp_path):
    # The suite's usual Ed25519 key is one that DCMTK's cipher suites cannot use.
    request = "req -x509 -newkey rsa:2048 -nodes -keyout tls.pem -out tls.pem -subj /CN=pacs -addext"
    command = [need("openssl"), *request.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    both = tmp_path / "tls.pem"
    pacs = storescp("+tls", both, both, "+cf", both)
    url = pacs.url.replace("dicom:", "dicoms:")

    with pytest.raises(OutageError, match="CERTIFICATE_VERIFY_FAILED"):
        deliver(destination(pacs_url=url, pacs_client_cert=both), REPORT)
    with pytest.raises(OutageError):
        deliver(destination(pacs_url=url, pacs_ca_file=both), REPORT)
    assert pacs.files() == []
    deliver(destination(pacs_url=url, pacs_ca_file=both, pacs_client_cert=both), REPORT)
    assert [parse(file).Modality for file in pacs.files()] == ["SR"]


def test_an_association_that_is_aborted_is_no_delivery(storescp, report_file):
    with pytest.raises(OutageError, match="without a valid answer"):
        destination(pacs_url=storescp("--abort-after").url).send(REPORT, report_file)


@pytest.mark.parametrize(
    ("status", "kind"),
    [(0xB000, None), (0x0111, None), (0xA700, OutageError), (0xA900, DeliveryError), (0xC000, DeliveryError)],
)
def test_a_c_store_status_says_whether_the_object_arrived(scripted_pacs, report_file, status, kind):
    try:
        scripted_pacs(status).send(REPORT, report_file)
        raised = None
    except DeliveryError as error:
        raised = error

    assert (raised and type(raised)) is kind
    assert raised is None or f"{status:04X}" in str(raised)


def test_a_sop_class_that_the_pacs_refuses_is_named_and_is_no_outage(scripted_pacs):
    pacs = scripted_pacs(0)

    with pytest.raises(DeliveryError, match=r"not accept Secondary Capture Image Storage\.") as raised:
        deliver(pacs, REPORT.replace(kind="overlay"))
    assert raised.type is DeliveryError
    with pytest.raises(DeliveryError, match="Secondary Capture Image Storage or Key Object Selection"):
        pacs.check()
