"""The real binary, as a pytest plugin that this suite and tests/senders share.

CLIFFLESS_TEST_BINARY names a binary other than target/debug/cliffless.
"""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("CLIFFLESS_TEST_BINARY", ROOT / "target/debug/cliffless"))
TIMEOUT_S = 60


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


class Server:
    """A server on loopback, which keeps its data and its ports from one run to the next."""

    def __init__(self, engine, data_dir, environment=None):
        self.engine = engine
        self.data_dir = data_dir
        self.environment = environment or {}
        self.http_url = self.grpc_url = "http://127.0.0.1:0"

    @contextmanager
    def running(self):
        """Runs the server, which must then exit 0 on SIGTERM."""
        if not BINARY.is_file():
            pytest.fail(f"{BINARY} is missing: run `cargo build` or set CLIFFLESS_TEST_BINARY")
        command = [BINARY, "serve", "--engine", self.engine, "--data-dir", self.data_dir]
        command += ["--http-addr", self.http_url.removeprefix("http://")]
        command += ["--grpc-addr", self.grpc_url.removeprefix("http://")]
        environment = os.environ | self.environment
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                self.http_url, self.grpc_url = read_urls(process)
                yield self
                process.terminate()
                assert process.wait(TIMEOUT_S) == 0
            finally:
                process.kill()

    def get(self, route, **parameters):
        url = f"{self.http_url}/api/v1/{route}?{urlencode(parameters, doseq=True)}"
        try:
            with urlopen(url, timeout=TIMEOUT_S) as response:
                return json.load(response)
        except HTTPError as error:
            pytest.fail(f"{url} answered {error.code}: {error.read().decode()}")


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
