"""What the compose file promises an operator."""

import re

import pytest
import yaml

from cxr_triage.runtime.settings import ServiceSettings
from tests.packaging.containers import ROOT

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_only_the_service_starts_by_default():
    assert [name for name, service in SERVICES.items() if "profiles" not in service] == ["triage"]


def interpolate(text, **variables):
    return re.sub(r"\$\{(\w+):-(.*?)\}", lambda match: variables.get(match[1]) or match[2], text)


def test_only_the_ways_in_are_published_and_each_stays_on_loopback_until_it_is_given_an_address():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {"triage": published["triage"], "proxy": published["triage"]}
    by_default = [interpolate(port) for port in published["triage"]]
    assert by_default == ["127.0.0.1:8000:8000", "127.0.0.1::11112", "127.0.0.1::2575"]
    site = {
        "TRIAGE_LISTENER_ADDRESS": "10.0.0.5",
        "CXR_TRIAGE_DICOM_PORT": "104",
        "CXR_TRIAGE_HL7_PORT": "6661",
    }
    at_a_site = [interpolate(port, **site) for port in published["triage"]]
    assert at_a_site == ["127.0.0.1:8000:8000", "10.0.0.5:104:104", "10.0.0.5:6661:6661"]


@pytest.mark.parametrize("name", ["triage", "replica"])
def test_each_listener_and_destination_is_passed_on_and_is_off_by_default(name):
    variables = SERVICES[name]["environment"]
    for setting in ("DICOM_PORT", "HL7_PORT", "PACS_URL", "HL7_URL", "FHIR_URL", "WEBHOOK_URL"):
        assert variables[f"CXR_TRIAGE_{setting}"] == f"${{CXR_TRIAGE_{setting}:-}}"


def test_every_variable_that_compose_or_its_example_names_is_a_setting():
    texts = [(ROOT / name).read_text() for name in ("docker-compose.yml", "docker/example.env")]
    names = {name.lower() for text in texts for name in re.findall(r"CXR_TRIAGE_(\w+)", text)}
    assert names - ServiceSettings.model_fields.keys() == set()


@pytest.mark.parametrize("name", SERVICES)
def test_no_container_depends_on_the_permissions_of_a_file_in_the_checkout(name):
    service = SERVICES[name]
    assert [volume for volume in service["volumes"] if volume.startswith(".")] in (
        [],
        ["./docker/site:/site:ro"],
    )
    if build := service.get("build"):
        last_stage = (ROOT / build["dockerfile"]).read_text().rpartition("FROM ")[2]
        copies = re.findall(r"^COPY (\S+)", last_stage, re.MULTILINE)
        assert "--chmod=644" in copies
        assert set(copies) <= {"--chmod=644", "--from=install"}


@pytest.mark.parametrize("name", SERVICES)
def test_each_container_is_confined(name):
    service = SERVICES[name]
    assert service["read_only"]
    assert service["cap_drop"] == ["ALL"]
    if build := service.get("build"):
        file = ROOT / build["dockerfile"]
        user = re.findall(r"^USER (\w+)", file.read_text(), re.MULTILINE)[-1]
    else:
        user = service["user"]
    assert user not in ("root", "0")


def test_no_secret_has_a_default():
    variables = [item for service in SERVICES.values() for item in service.get("environment", {}).items()]
    secrets = [value for name, value in variables if "PASSWORD" in name or "KEY" in name]
    assert secrets
    assert all(value == "" or value.endswith(":-}") for value in secrets)
