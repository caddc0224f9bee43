"""A RIS on python-hl7. It writes each ORU^R01 to a file before it acknowledges it, so it can be killed."""

import asyncio
import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hl7.mllp import HL7StreamReader, HL7StreamWriter, start_hl7_server

from benchmarks.load import HOST


class Result(NamedTuple):
    """An ORU^R01 that the RIS has received."""

    at: float
    """When it came, by `time.monotonic`, which all the processes of a machine share."""
    text: str
    control_id: str
    accession_number: str
    priority: str


def command(file: Path, port: int) -> list[str]:
    """Return the command that starts the RIS."""
    return [sys.executable, "-m", __name__, str(file), str(port)]


def results_in(file: Path) -> list[Result]:
    """Return what the RIS has written to its file, in order."""
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [Result(*json.loads(line)) for line in lines]


async def _serve(file: Path, port: int) -> None:
    async def receive(reader: HL7StreamReader, writer: HL7StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                oru = await reader.readmessage()
                result = Result(time.monotonic(), str(oru), oru["MSH.10"], oru["OBR.18"], oru["TQ1.9"])
                with file.open("a") as output:
                    output.write(json.dumps(result) + "\n")
                writer.writemessage(oru.create_ack())
                await writer.drain()
        writer.close()

    async with await start_hl7_server(receive, HOST, port, encoding="utf-8") as server:
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(Path(sys.argv[1]), int(sys.argv[2])))
