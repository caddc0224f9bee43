"""Real programs and scripted servers for the tests to talk to, all on ports of their own."""

import asyncio
import json
import os
import signal
import socketserver
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx

from tests import inetd
from tests.machine import free_port, listening, need
from tests.server import wait_for

DICOMWEB_PLUGIN = "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"


def dcmtk(program):
    """Return the path of one of DCMTK's programs. pynetdicom installs others under some of their names."""
    return Path(need("dcmdump")).with_name(program)


class Program:
    """A server that can be killed, with its children, and started again."""

    def __init__(self, command, *, port, log, **options):
        self.port = port
        self.log = log
        self._command = command
        self._options = options
        self._process = None

    def start(self):
        """Start it, and wait until it listens."""
        with self.log.open("ab") as output:
            self._process = subprocess.Popen(
                self._command, stdout=output, stderr=output, start_new_session=True, **self._options
            )
        wait_for(lambda: listening(self.port) or self._process.poll() is not None, seconds=60)
        assert self._process.poll() is None, self.log.read_text()
        return self

    def kill(self):
        """Kill it, and wait until its port is free."""
        if self._process and self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            wait_for(lambda: not listening(self.port))


class Orthanc(Program):
    """A PACS that asks for a password. It takes C-STORE, as ORTHANC, only if it is given a `dicom_port`."""

    def __init__(self, folder, *, dicom_port=None):
        folder.mkdir()
        port = free_port()
        configuration = folder / "orthanc.json"
        settings = {
            "HttpPort": port,
            "DicomServerEnabled": bool(dicom_port),
            "DicomPort": dicom_port or 4242,
            "DicomCheckCalledAet": True,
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
        """Return Orthanc's ID of each instance."""
        return self.http.get("/instances").json()

    def files(self):
        """Return each instance as a DICOM file."""
        return [self.http.get(f"/instances/{name}/file").content for name in self.instances()]


class Storescp(Program):
    """DCMTK's C-STORE server, as PACS. `options` go on its command line."""

    def __init__(self, folder, *options):
        folder.mkdir()
        port = free_port()
        self._folder = folder
        self.url = f"dicom://PACS@127.0.0.1:{port}"
        command = inetd.command(port, dcmtk("storescp"), "--inetd", "-aet", "PACS", "-od", folder, *options)
        super().__init__(command, port=port, log=folder.with_suffix(".log"))

    def files(self):
        """Return each DICOM file that it has stored."""
        return [path.read_bytes() for path in sorted(self._folder.iterdir())]


class Receiver(ThreadingHTTPServer):
    """A web server that keeps each request. `answer(request)` gives status, body, and perhaps headers."""

    def __init__(self, *, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.answer = lambda request: (200, b"")
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        body = self.rfile.read(length := int(self.headers.get("content-length", 0)))
        if len(body) < length:
            return
        request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        self.server.requests.append(request)
        status, body, *headers = self.server.answer(request)
        self.send_response(status)
        for header in [("Content-Length", len(body)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_POST = _answer  # noqa: N815

    def log_message(self, *_):
        pass


class RawServer(socketserver.ThreadingTCPServer):
    """A TCP server that hands each connection to `talk`, to play a peer that keeps to no protocol."""

    daemon_threads = True

    def __init__(self, talk):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self._talk = talk
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, request, client_address):
        """Talk until the client hangs up."""
        with suppress(OSError):
            self._talk(request)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Hl7Receiver:
    """A RIS made of python-hl7, which the service does not use. `answer(message)` gives a list of ACKs."""

    def __init__(self, *, port=0, tls=None):
        from hl7.mllp import start_hl7_server

        self.messages = []
        self.answer = lambda message: [message.create_ack()]
        self._loop = asyncio.new_event_loop()
        start = start_hl7_server(self._converse, "127.0.0.1", port, encoding="utf-8", ssl=tls)
        self._server = self._loop.run_until_complete(start)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"mllp{'s' if tls else ''}://127.0.0.1:{self.port}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        for task in asyncio.all_tasks(self._loop):
            task.cancel()
        self._loop.run_until_complete(asyncio.sleep(0))
        self._loop.close()

    async def _converse(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            while True:
                self.messages.append(message := await reader.readmessage())
                for acknowledgement in self.answer(message):
                    writer.writemessage(acknowledgement)
                await writer.drain()
        writer.close()
