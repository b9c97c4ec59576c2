"""What the API says of the shops equals what the driver made them do."""

from collections import Counter

import pytest

import answers
import shops
import toolchains
from driver import Driver
from harness import Server

RUNS = 2
SERVER_KIND = 2


@pytest.fixture(scope="module")
def server(engine, tmp_path_factory):
    with Server(engine, tmp_path_factory.mktemp(engine)).running() as server:
        yield server


@pytest.fixture(scope="module")
def ledgers(server, tmp_path_factory):
    """Plays the script on the shops that can be built here, restarts them, and plays it again."""
    present = [shop for shop in shops.SHOPS if not toolchains.lacking(shop.name)]
    driver = Driver()
    for _ in range(RUNS):
        with shops.running(present, server, tmp_path_factory.mktemp("shops")) as ports:
            driver.play(present, ports)
    return dict(driver.ledgers)


@pytest.fixture(params=shops.SHOPS, ids=str)
def shop(request):
    toolchains.skip_if_lacking(request.param.name)
    return request.param


@pytest.fixture
def ledger(ledgers, shop):
    return ledgers[shop.name]


@pytest.mark.usefixtures("ledgers")
def test_nothing_is_refused(server):
    assert server.get("status")["refusals"] == []


def test_the_services_table_counts_requests(server, shop, ledger):
    [row] = server.get("services", service=shop.name)["services"]
    assert row["requests"] == ledger.requests.total()
    assert row["failed_requests"] == ledger.failures.total()
    assert row["logs"] == ledger.logs.total()
    tiles = server.get("overview", service=shop.name)["totals"]
    assert row["request_p95_ms"] == pytest.approx(tiles["p95_ms"])


def test_the_overview_counts_all_that_happened(server, shop, ledger):
    totals = server.get("overview", service=shop.name)["totals"]
    assert {key: totals[key] for key in ("requests", "errors", "exceptions", "logs")} == {
        "requests": ledger.requests.total(),
        "errors": ledger.failures.total(),
        "exceptions": ledger.exceptions.total(),
        "logs": ledger.logs.total(),
    }


def test_each_route_is_one_endpoint(server, shop, ledger):
    rows = server.get("endpoints", service=shop.name)["endpoints"]
    assert {row["name"]: (row["count"], row["errors"]) for row in rows} == {
        name: (count, ledger.failures[name]) for name, count in ledger.requests.items()
    }


def test_the_histogram_of_requests_counts_each_once_across_restarts(server, shop, ledger):
    names = {one["name"] for one in server.get("metrics", service=shop.name)["metrics"]}
    [name] = names & {"http.server.request.duration", "http.server.duration"}
    [line] = server.get("metrics/query", service=shop.name, name=name, agg="increase")["series"]
    assert answers.total(line["points"]) == ledger.requests.total()


def test_each_throw_counts_once_in_its_group(server, shop, ledger):
    def cause(group):
        """The driver's name for a group. Python's types come with or without their module."""
        for kind, words in ledger.exceptions:
            if group["type"].removeprefix("__main__.") == kind and words in group["message"]:
                return kind, words
        return group["type"], group["message"]

    groups = server.get("exceptions", service=shop.name, limit=1000)["exceptions"]
    found = [(cause(group), group["count"]) for group in groups]
    assert sorted(found) == sorted(ledger.exceptions.items())


@pytest.mark.usefixtures("ledger")
def test_each_exception_group_leads_to_a_failed_trace(server, shop):
    failed = server.get("traces", service=shop.name, status="error", limit=1000)["traces"]
    examples = {g["trace_id"] for g in server.get("exceptions", service=shop.name)["exceptions"]}
    assert examples
    assert examples <= {trace["trace_id"] for trace in failed}


def test_logs_have_their_levels(server, shop, ledger):
    assert answers.logs_by_level(server, service=shop.name) == ledger.logs
    errors = answers.logs(server, service=shop.name, min_severity="error")
    assert len(errors) == ledger.logs["ERROR"]


def test_logs_are_found_by_words_in_any_order(server, shop, ledger):
    refusals = ledger.requests["POST /checkout"]
    query = {"service": shop.name, "search": "refused connection"}
    assert len(answers.logs(server, **query)) == refusals
    assert answers.logs_by_level(server, **query) == {"ERROR": refusals}


def test_the_volume_splits_by_service(server, ledgers):
    series = server.get("logs/volume", by="service")["series"]
    assert sorted(answers.total(one["points"]) for one in series) == sorted(
        ledger.logs.total() for ledger in ledgers.values()
    )


@pytest.mark.parametrize(
    "shop", [shop for shop in shops.SHOPS if shop.exports_log_fields], ids=str, indirect=True
)
@pytest.mark.parametrize("parameter", ["attr", "search"])
def test_logs_are_found_by_a_nested_field(server, shop, ledger, parameter):
    number = ledger.orders[0]
    found = answers.logs(server, service=shop.name, **{parameter: f"order.id={number}"})
    assert [log["body"] for log in found] == [f"order {number} served"]


def test_the_logs_of_handlers_link_to_their_spans(server, shop, ledger):
    linked = [log for log in answers.logs(server, service=shop.name) if log["trace_id"]]
    assert Counter(log["severity_text"].upper() for log in linked) == ledger.logs_in_traces
    for log in linked:
        assert log["span_id"] in {span["spanId"] for span in answers.spans(server, log["trace_id"])}


def test_an_order_leads_from_its_log_to_its_trace_and_back(server, shop, ledger):
    for number in ledger.orders:
        [log] = answers.logs(server, service=shop.name, q=f"order {number} served")
        [request] = [
            answers.attributes(span)
            for span in answers.spans(server, log["trace_id"])
            if span["service"] == shop.name and span["kind"] == SERVER_KIND
        ]
        assert request.get("url.path", request.get("http.target")) == f"/orders/{number}"
        bodies = {log["body"] for log in answers.logs(server, trace_id=log["trace_id"])}
        assert bodies == {"cache missed", f"order {number} served"}


def test_a_call_between_shops_is_one_trace(server, shop, ledger):
    if not ledger.relays:
        pytest.skip("a call between shops needs the tools of a second language")
    for trace_id, peer in ledger.relays:
        spans = answers.spans(server, trace_id)
        served = [span["service"] for span in spans if span["kind"] == SERVER_KIND]
        assert sorted(served) == sorted([shop.name, peer])
        [log] = answers.logs(server, trace_id=trace_id, min_severity="error")
        assert log["service"] == peer
