"""The image's entry point and health check."""

import stat

import httpx

from tests.machine import free_port, listening
from tests.packaging.containers import container, is_healthy
from tests.server import wait_for


def statuses(folder, keys, **variables):
    """Start the container on `folder`, and try each key that `keys` gives once it is up."""
    port = free_port()
    with container(folder / "log", port=port, DATA_DIR=folder, **variables) as process:
        wait_for(lambda: listening(port), seconds=90)
        assert is_healthy(port)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
            found = [http.get("/v1/models", auth=("", key)).status_code for key in keys()]
        process.terminate()
        assert process.wait(60) == 0
    return found


def test_a_key_is_made_once_kept_private_and_never_logged(tmp_path):
    file = tmp_path / "api-key"
    assert statuses(tmp_path, lambda: [file.read_text().strip(), ""], API_KEYS="") == [200, 401]
    key = file.read_text().strip()

    assert statuses(tmp_path, lambda: [key]) == [200]
    assert len(key) >= 32
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    log = (tmp_path / "log").read_text()
    assert f"docker compose exec triage cat {file}" in log
    assert key not in log


def test_keys_that_are_set_replace_the_one_that_was_made(tmp_path):
    (tmp_path / "api-key").write_text("made\n")
    assert statuses(tmp_path, lambda: ["set", "made"], API_KEYS="ward:set") == [200, 401]


def test_the_health_check_follows_the_service_into_tls(serve, certificate):
    server = serve(TLS_CERT=certificate)
    assert is_healthy(server.port, TLS_CERT=certificate)
    server.kill()
    assert not is_healthy(server.port, TLS_CERT=certificate)


def test_a_mounted_file_that_cannot_be_read_stops_the_start_with_the_remedy(tmp_path):
    with container(tmp_path / "log", port=0, DATA_DIR=tmp_path, TLS_CERT="/site/no-such.pem") as process:
        assert process.wait(60) == 1
    assert "chown -R" in (tmp_path / "log").read_text()
