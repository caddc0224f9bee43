"""Serve a port on loopback with a program that takes its connection on standard input, as inetd does.

DCMTK's `storescp` has no option for its address, and would listen on every interface.
"""

import socket
import subprocess
import sys


def command(port: int, *program: object) -> list[str]:
    """Return the command that runs `program` for each connection to a port."""
    return [sys.executable, "-I", __file__, str(port), *map(str, program)]


def serve(port: int, program: list[str]) -> None:
    """Take one connection after another, until this process is killed."""
    with socket.create_server(("127.0.0.1", port)) as server:
        while True:
            connection, _ = server.accept()
            with connection:
                subprocess.run(program, stdin=connection.fileno(), check=False)


if __name__ == "__main__":
    serve(int(sys.argv[1]), sys.argv[2:])
