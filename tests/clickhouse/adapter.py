"""ClickHouse's HTTP interface, as far as Cliffless uses it, in front of `chdb`.

Usage: adapter.py DIRECTORY [PORT]. It prints its URL once it listens, on loopback.

`chdb` has no Keeper. So a cluster's statements are parsed as they come, and then run without
`ON CLUSTER` and replication, on the cluster `local`: one shard, which is this process.
"""

import re
import struct
import sys
import tempfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Empty, SimpleQueue
from urllib.parse import parse_qsl, urlsplit

import chdb
import pyarrow

CONFIG = """<clickhouse>
    <tcp_port>9000</tcp_port>
    <database_atomic_delay_before_drop_table_sec>0</database_atomic_delay_before_drop_table_sec>
    <remote_servers><local><shard><replica>
        <host>127.0.0.1</host><port>9000</port>
    </replica></shard></local></remote_servers>
</clickhouse>"""
# These belong to the HTTP interface, or could not be set back on a pooled connection.
NOT_SETTINGS = {
    "query",
    "query_id",
    "default_format",
    "decompress",
    "wait_end_of_query",
    "readonly",
}

directory = Path(sys.argv[1])
idle = SimpleQueue()


@contextmanager
def connection():
    try:
        taken = idle.get_nowait()
    except Empty:
        taken = chdb.connect(f"{directory}/data?config-file={directory}/config.xml")
    try:
        yield taken
    finally:
        idle.put(taken)


def quoted(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def decompressed(body):
    """A block has a checksum, a method, its size from the method on, and its size unpacked."""
    blocks, start = [], 0
    while start < len(body):
        size, unpacked = struct.unpack_from("<II", body, start + 17)
        block = body[start + 25 : start + 16 + size]
        blocks.append(pyarrow.decompress(block, unpacked, codec="lz4_raw", asbytes=True))
        start += 16 + size
    return b"".join(blocks)


def form(body, boundary):
    parts = (part.split(b"\r\n\r\n", 1) for part in body.split(b"--" + boundary)[1:-1])
    return {head.split(b'"')[1].decode(): value[:-2].decode() for head, value in parts}


def without_keeper(engine, sql):
    if " ON CLUSTER " not in sql:
        return sql
    engine.query(f"EXPLAIN AST {sql}")
    sql = re.sub(r" ON CLUSTER `\w+`", "", sql)
    sql, replicated = re.subn(r"Replicated(\w+)\('[^']*', '[^']*'(?:, )?", r"\1(", sql)
    window = "SETTINGS non_replicated_deduplication_window = 1000, "
    return sql.replace("SETTINGS ", window) if replicated else sql


def run(sql, fields):
    settings = {name: value for name, value in fields.items() if name not in NOT_SETTINGS}
    with connection() as engine:
        if settings:
            engine.query(
                "SET " + ", ".join(f"{name} = {quoted(it)}" for name, it in settings.items())
            )
        try:
            return engine.query(
                without_keeper(engine, sql), fields.get("default_format", "TSV")
            ).bytes()
        finally:
            if own := [name for name in settings if not name.startswith("param_")]:
                engine.query("SET " + ", ".join(f"{name} = DEFAULT" for name in own))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self):
        if length := self.headers["content-length"]:
            return self.rfile.read(int(length))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def answer(self, fields, body):
        if boundary := self.headers.get_boundary():
            fields |= form(body, boundary.encode())
        elif "query" in fields:
            with tempfile.NamedTemporaryFile(dir=directory) as rows:
                rows.write(decompressed(body) if "decompress" in fields else body)
                rows.flush()
                source = f" FROM INFILE {quoted(rows.name)} FORMAT "
                return run(fields["query"].replace(" FORMAT ", source), fields)
        return run(fields.get("query") or body.decode(), fields)

    def do_POST(self):
        fields, body = dict(parse_qsl(urlsplit(self.path).query)), self.body()
        try:
            status, answer = 200, self.answer(fields, body)
        except RuntimeError as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Clients leave in the middle of requests when tests kill them."""


directory.mkdir(parents=True, exist_ok=True)
(directory / "config.xml").write_text(CONFIG)
run("SELECT 1", {})
server = Server(("127.0.0.1", int(sys.argv[2]) if sys.argv[2:] else 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
