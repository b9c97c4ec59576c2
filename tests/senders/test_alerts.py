"""With default settings, each outage of the shops and each recovery is one message.

It runs in real time, for about 20 minutes, and so only if CLIFFLESS_TEST_SLOW is set.
"""

import json
import os
import shutil
import socket
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from email import message_from_bytes, policy
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import Request, urlopen

import pytest

import processes
import shops
from harness import Server

pytestmark = [
    pytest.mark.skipif(not os.environ.get("CLIFFLESS_TEST_SLOW"), reason="it takes 20 minutes"),
    pytest.mark.skipif(not shutil.which("prometheus-alertmanager"), reason="needs Alertmanager"),
]
PYTHON, NODE = shops.SHOPS[:2]
MINUTE_S = 60


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def webhook():
    """Gives a webhook's URL, and the list of its messages, each in short."""
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            labels = (alert["labels"] for alert in body["alerts"])
            messages.append((body["status"], {f"{x['service']}: {x['alertname']}" for x in labels}))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", messages
        server.shutdown()


@contextmanager
def mailbox():
    """Gives a mail server's URL, and the list of its messages, each in short."""
    controllers, messages = pytest.importorskip("aiosmtpd.controller"), []

    class Handler:
        async def handle_DATA(self, _server, _session, envelope):
            subject = message_from_bytes(envelope.content, policy=policy.default)["Subject"]
            status, headings = subject.removeprefix("[").split("] ")
            messages.append((status.lower(), set(headings.split(", "))))
            return "250 OK"

    controller = controllers.Controller(Handler(), "127.0.0.1", free_port(), server_hostname="test")
    controller.start()
    try:
        yield f"smtp://127.0.0.1:{controller.port}", messages
    finally:
        controller.stop()


@contextmanager
def alertmanager(folder):
    """Gives an Alertmanager's URL, and the list of the messages that it passes on."""
    with webhook() as (url, messages):
        route = {"receiver": "hook", "group_wait": "1s", "group_interval": "5s"}
        receiver = {"name": "hook", "webhook_configs": [{"url": url}]}
        (folder / "config.yml").write_text(json.dumps({"route": route, "receivers": [receiver]}))
        address = f"127.0.0.1:{free_port()}"
        command = ["prometheus-alertmanager", "--config.file=config.yml", "--storage.path=."]
        command += ["--cluster.listen-address=", f"--web.listen-address={address}"]
        with processes.running(command, folder, {}, folder / "alertmanager.log"):
            yield f"http://{address}", messages


def add_channel(server, kind, url, **more):
    body = json.dumps({"kind": kind, "url": url} | more).encode()
    route = f"{server.http_url}/admin/v1/channels/{kind}"
    urlopen(Request(route, body, {"Content-Type": "application/json"}, method="PUT")).close()


def call(port, method, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection, suppress(OSError):
        connection.request(method, path)
        connection.getresponse().read()


def test_each_outage_and_each_recovery_is_one_message(tmp_path_factory):
    folder, told = tmp_path_factory.mktemp("outages"), []
    with ExitStack() as stack:
        server = stack.enter_context(Server("duckdb", folder / "data").running())
        hook, mail, manager = map(stack.enter_context, [webhook(), mailbox(), alertmanager(folder)])
        add_channel(server, "webhook", hook[0])
        add_channel(server, "email", mail[0], to=["to@example.com"], **{"from": "us@example.com"})
        add_channel(server, "alertmanager", manager[0])

        def start(shop):
            process = stack.enter_context(shops.start(shop, server, folder))
            return process, int(process.wait_for_output(r"listening on (\d+)\n")[1])

        def serve(request, minutes, message=None):
            """Has the Python shop relay `request` to the other, until `message` is due."""
            told.extend([message] if message else [])
            inboxes, end = [hook[1], mail[1], manager[1]], time.monotonic() + minutes * MINUTE_S
            while time.monotonic() < end and not (message and all(x == told for x in inboxes)):
                call(front, "GET", f"/relay?port={back}&{request}")
                time.sleep(0.5)
            assert inboxes == [told] * 3

        (_, front), (node, back) = start(PYTHON), start(NODE)
        sound, broken = "method=GET&path=orders/1", "method=POST&path=pay/card"
        failing = {"node: ServiceErrors", "python: ServiceErrors"}
        dead = {"node: ServiceSilent", "python: ServiceErrors"}
        serve(sound, 1.5)
        serve(broken, 5, ("firing", failing))
        serve(sound, 10, ("resolved", failing))
        node.child.kill()
        serve(sound, 5, ("firing", dead))
        _, back = start(NODE)
        serve(sound, 10, ("resolved", dead))
