"""Real programs and a scripted web server for the tests to talk to, all on ports of their own."""

import json
import os
import signal
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx

from tests.machine import free_port, listening, need
from tests.server import wait_for

DICOMWEB_PLUGIN = "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"


class Program:
    """Can be killed, with its children, and started again."""

    def __init__(self, command, *, port, log, **options):
        self.port, self.log, self._command, self._options, self._process = port, log, command, options, None

    def start(self):
        with self.log.open("ab") as output:
            self._process = subprocess.Popen(
                self._command, stdout=output, stderr=output, start_new_session=True, **self._options
            )
        wait_for(lambda: listening(self.port) or self._process.poll() is not None, seconds=60)
        assert self._process.poll() is None, self.log.read_text()
        return self

    def kill(self):
        if self._process and self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            wait_for(lambda: not listening(self.port))


class Orthanc(Program):
    """A PACS that asks for a password. It answers loopback only, and speaks no C-STORE."""

    def __init__(self, folder):
        folder.mkdir()
        port, configuration = free_port(), folder / "orthanc.json"
        settings = {
            "HttpPort": port,
            "DicomServerEnabled": False,
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "Plugins": [DICOMWEB_PLUGIN],
            "AuthenticationEnabled": True,
            "RegisteredUsers": {"triage": "p@ss/word"},
        }
        configuration.write_text(json.dumps(settings))
        super().__init__([need("Orthanc"), configuration], port=port, log=folder / "log")
        url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=url, auth=("triage", "p@ss/word"), timeout=60, trust_env=False)
        self.variables = {
            "PACS_URL": f"{url}/dicom-web",
            "PACS_USERNAME": "triage",
            "PACS_PASSWORD": "p@ss/word",
        }

    def instances(self):
        return self.http.get("/instances").json()

    def files(self):
        return [self.http.get(f"/instances/{name}/file").content for name in self.instances()]


class Receiver(ThreadingHTTPServer):
    """Keeps each POST, and answers with what `answer(request)` gives: status, body, and perhaps headers."""

    def __init__(self, *, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.requests, self.answer = [], lambda request: (200, b"")
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(length := int(self.headers["content-length"]))
        if len(body) < length:
            return
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
        self.server.requests.append(request)
        status, body, *headers = self.server.answer(request)
        self.send_response(status)
        for header in [("Content-Length", len(body)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
