"""Sends the shops their requests, and keeps its own count of what each must have caused."""

import random
import uuid
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from itertools import count
from urllib.parse import urlencode

from processes import TIMEOUT_S

SCANNED_PATHS = ["/.env", "/wp-login.php", "/admin/config", "/cgi-bin/luci"]


@dataclass
class Call:
    """A request, and what a shop does about it."""

    method: str
    path: str
    status: int
    # The route that names its endpoint, or None for an unmatched path.
    route: str | None
    log_levels: tuple[str, ...] = ()
    # The type of what it throws, and a part of the message that never varies.
    exception: tuple[str, str] | None = None


@dataclass
class Ledger:
    """What happened in one shop."""

    # By endpoint.
    requests: Counter = field(default_factory=Counter)
    failures: Counter = field(default_factory=Counter)
    # By `Call.exception`.
    exceptions: Counter = field(default_factory=Counter)
    # By level: all logs, and those that a handler wrote.
    logs: Counter = field(default_factory=Counter)
    logs_in_traces: Counter = field(default_factory=Counter)
    orders: list[int] = field(default_factory=list)
    # The trace id and the callee of each relay that failed.
    relays: list[tuple[str, str]] = field(default_factory=list)


class Driver:
    def __init__(self):
        self.ledgers = defaultdict(Ledger)
        self.random = random.Random(1)
        self.numbers = count(1001)
        self.ports = {}

    def play(self, shops, ports):
        """Plays the script once, on shops that have just started."""
        self.ports = ports
        for shop, peer in zip(shops, shops[1:] + shops[:1], strict=True):
            self.ledgers[shop.name].logs["INFO"] += 1
            for call in self.script(shop):
                self.send(shop, call)
            # A lone shop has no peer, and Flask's one thread could not answer itself.
            if peer is not shop:
                self.relay(shop, peer, self.order(peer))
                trace_id = self.relay(shop, peer, self.pay(peer))
                self.ledgers[shop.name].relays.append((trace_id, peer.name))

    def script(self, shop):
        """Each kind of call is made a different number of times, so a mix-up shows."""
        for times, call in [
            (9, self.order),
            (6, self.stock),
            (2, self.checkout),
            (4, self.pay),
            (3, self.refund),
            (7, self.tier),
            (8 if shop.serves_files else 0, self.file),
        ]:
            yield from (call(shop) for _ in range(times))
        yield from (Call("GET", path, 404, shop.unknown_route) for path in SCANNED_PATHS)

    def order(self, shop):
        number = next(self.numbers)
        self.ledgers[shop.name].orders.append(number)
        return Call("GET", f"/orders/{number}", 200, f"/orders/{shop.number_id}", ("DEBUG", "INFO"))

    def stock(self, shop):
        path = f"/stock/{next(self.numbers)}"
        return Call("GET", path, 404, f"/stock/{shop.number_id}", ("WARN",))

    def checkout(self, _shop):
        return Call("POST", "/checkout", 500, "/checkout", ("ERROR",))

    def pay(self, shop):
        token = f"tok_{self.random.randbytes(8).hex()}"
        return throwing(shop, "POST", "pay", token, (shop.payment_error, "was declined"))

    def refund(self, shop):
        return throwing(shop, "POST", "refund", self.uuid(), (shop.payment_error, "is too late"))

    def tier(self, shop):
        word = "".join(self.random.choices("ghjkmnpqrstvwxz", k=6))
        return throwing(shop, "GET", "tiers", word, (shop.tier_error, ""))

    def file(self, _shop):
        name = self.random.choice([self.uuid(), next(self.numbers)])
        return Call("GET", f"/files/{name}?v={next(self.numbers)}", 200, "/files/{id}")

    def uuid(self):
        return uuid.UUID(bytes=self.random.randbytes(16), version=4)

    def relay(self, shop, peer, call):
        """Has the shop make the call to its peer, and returns the id of their trace."""
        query = {"port": self.ports[peer.name], "method": call.method, "path": call.path[1:]}
        status = 200 if call.status < 400 else 502
        trace_id, parent_id = self.random.randbytes(16).hex(), self.random.randbytes(8).hex()
        headers = {"traceparent": f"00-{trace_id}-{parent_id}-01"}
        self.send(shop, Call("GET", f"/relay?{urlencode(query)}", status, "/relay"), headers)
        self.note(peer, call)
        return trace_id

    def send(self, shop, call, headers=None):
        port = self.ports[shop.name]
        with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)) as connection:
            connection.request(call.method, call.path, headers=headers or {})
            response = connection.getresponse()
            assert response.status == call.status, (shop.name, call, response.read())
            response.read()
        self.note(shop, call)

    def note(self, shop, call):
        ledger = self.ledgers[shop.name]
        endpoint = f"{call.method} {call.route}" if call.route else "(unmatched)"
        ledger.requests[endpoint] += 1
        if call.status >= 500:
            ledger.failures[endpoint] += 1
        if call.exception:
            ledger.exceptions[call.exception] += 1
        ledger.logs.update(call.log_levels)
        ledger.logs_in_traces.update(call.log_levels)
        if shop.has_access_log:
            ledger.logs["INFO"] += 1


def throwing(shop, method, resource, argument, exception):
    """A call whose handler throws. The shop logs the exception, and answers 500."""
    route = f"/{resource}/{shop.text_id}"
    return Call(method, f"/{resource}/{argument}", 500, route, ("ERROR",), exception)
