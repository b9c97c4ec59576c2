"""Runs the real binary, on each engine, for the official OpenTelemetry SDK to export to.

To run these tests:

    cargo build
    pip install -r tests/sdk/requirements.txt
    pytest tests/sdk
"""

import pytest

from harness import Server


@pytest.fixture(scope="module", params=["http", "http-gzip", "grpc", "grpc-gzip"])
def transport(request):
    return request.param


@pytest.fixture(scope="module")
def server(engine, transport, tmp_path_factory):
    """An empty server for each engine and transport."""
    with Server(engine, tmp_path_factory.mktemp(f"{engine}-{transport}")).running() as server:
        yield server
