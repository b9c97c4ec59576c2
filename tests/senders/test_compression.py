"""The server takes what the Collector compresses, over HTTP and gRPC."""

import json

import pytest

import answers
import collectors
from harness import Server
from processes import eventually

# Together these fill more than one of snappy's 64 KiB chunks, even in a batch of 100.
LINES = [f"line {number} {'padding ' * 100}end" for number in range(300)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server("sqlite", tmp_path_factory.mktemp("compression")).running() as server:
        yield server


@pytest.mark.parametrize(
    ("protocol", "compression"),
    [("http", name) for name in ("gzip", "zstd", "zlib", "deflate", "snappy", "x-snappy-framed")]
    + [("grpc", name) for name in ("gzip", "zstd", "snappy")],
)
def test_compressed_logs_arrive_whole(server, protocol, compression, tmp_path):
    service = f"{protocol}-{compression}"
    (tmp_path / "lines.txt").write_text("\n".join(LINES) + "\n")
    exporter = f"otlp_{protocol}"
    endpoint = server.http_url if protocol == "http" else server.grpc_url
    configuration = {
        "receivers": {
            "file_log": {
                "include": ["lines.txt"],
                "start_at": "beginning",
                "resource": {"service.name": service},
            }
        },
        "exporters": {
            exporter: {"endpoint": endpoint, "compression": compression, "tls": {"insecure": True}}
        },
        "service": {
            "telemetry": {"metrics": {"level": "none"}},
            "pipelines": {"logs": {"receivers": ["file_log"], "exporters": [exporter]}},
        },
    }

    def all_stored():
        assert "Exporting failed" not in collector.output()
        return server.get("logs", service=service)["total"] >= len(LINES)

    with collectors.running(json.dumps(configuration), tmp_path, {}) as collector:
        eventually(all_stored, "every line to be stored")
    assert sorted(log["body"] for log in answers.logs(server, service=service)) == sorted(LINES)
