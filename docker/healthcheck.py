"""Succeed if the service on the given port of this container is ready."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection


def connect(port: int) -> HTTPConnection:
    """Return a connection to the service, over TLS if it has a certificate."""
    if not os.environ.get("CXR_TRIAGE_TLS_CERT"):
        return HTTPConnection("127.0.0.1", port)
    # The certificate is for the name that clients use, not for loopback, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return HTTPSConnection("127.0.0.1", port, context=context)


if __name__ == "__main__":
    connection = connect(int(sys.argv[1]))
    connection.request("GET", "/readyz")
    sys.exit(connection.getresponse().status != 200)
