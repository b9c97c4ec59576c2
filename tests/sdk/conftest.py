"""Runs the real binary, on each engine, for the official OpenTelemetry SDK to export to.

    cargo build
    pip install -r tests/sdk/requirements.txt
    pytest tests/sdk

CLIFFLESS_TEST_BINARY names a binary other than target/debug/cliffless.
"""

import json
import os
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("CLIFFLESS_TEST_BINARY", ROOT / "target/debug/cliffless"))
TIMEOUT_S = 60


@dataclass
class Server:
    engine: str
    http_url: str
    grpc_url: str

    def get(self, route, **parameters):
        url = f"{self.http_url}/api/v1/{route}?{urlencode(parameters, doseq=True)}"
        try:
            with urlopen(url, timeout=TIMEOUT_S) as response:
                return json.load(response)
        except HTTPError as error:
            pytest.fail(f"{url} answered {error.code}: {error.read().decode()}")


@pytest.fixture(scope="session", autouse=True)
def clean_environment():
    """Keeps a developer's own settings from reconfiguring either side or diverting an export."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("CLIFFLESS_", "OTEL_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="module", params=["sqlite", "duckdb"])
def engine(request):
    return request.param


@pytest.fixture(scope="module", params=["http", "http-gzip", "grpc", "grpc-gzip"])
def transport(request):
    return request.param


@pytest.fixture(scope="module")
def server(engine, transport, tmp_path_factory):
    """An empty server for each engine and transport, which must exit 0 on SIGTERM."""
    if not BINARY.is_file():
        pytest.fail(f"{BINARY} is missing: run `cargo build` or set CLIFFLESS_TEST_BINARY")
    data_dir = tmp_path_factory.mktemp(f"{engine}-{transport}")
    command = [BINARY, "serve", "--engine", engine, "--data-dir", data_dir]
    command += ["--http-addr", "127.0.0.1:0", "--grpc-addr", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(engine, *read_urls(process))
            process.terminate()
            assert process.wait(TIMEOUT_S) == 0
        finally:
            process.kill()


def read_urls(process):
    """Waits until the server listens, and returns its HTTP and gRPC URLs."""
    # A pipe has no read timeout; killing a stuck server ends the read instead.
    watchdog = threading.Timer(TIMEOUT_S, process.kill)
    watchdog.start()
    try:
        urls = {}
        for line in process.stdout:
            match line.split():
                case ["HTTP:" | "gRPC:" as label, *_, url]:
                    urls[label] = url.rstrip("/")
            if len(urls) == 2:
                return urls["HTTP:"], urls["gRPC:"]
    finally:
        watchdog.cancel()
    pytest.fail(f"the server ended with status {process.wait()} before it was ready")
