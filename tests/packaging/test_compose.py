"""What the compose file promises an operator."""

import re

import pytest
import yaml

from tests.packaging.containers import ROOT

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_only_the_service_starts_by_default():
    assert [name for name, service in SERVICES.items() if "profiles" not in service] == ["triage"]


def test_only_the_ways_in_are_published_and_http_stays_on_loopback():
    http = ["${TRIAGE_ADDRESS:-127.0.0.1:8000}:8000"]
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {"triage": http, "proxy": http, "gateway": ["${GATEWAY_ADDRESS:-4242}:4242"]}


@pytest.mark.parametrize("name", SERVICES)
def test_each_container_is_confined(name):
    service = SERVICES[name]
    assert service["read_only"]
    assert service["cap_drop"] == ["ALL"]
    if build := service.get("build"):
        file = ROOT / (f"{build}/Dockerfile" if isinstance(build, str) else build["dockerfile"])
        user = re.findall(r"^USER (\w+)", file.read_text(), re.MULTILINE)[-1]
    else:
        user = service["user"]
    assert user not in ("root", "0")


def test_no_secret_has_a_default():
    variables = [item for service in SERVICES.values() for item in service.get("environment", {}).items()]
    secrets = [value for name, value in variables if "PASSWORD" in name or "KEY" in name]
    assert secrets
    assert all(value == "" or value.endswith(":-}") for value in secrets)
