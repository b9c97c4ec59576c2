"""Answers the probes' questions in SQL, in the shapes of `docs/api.md`."""

from collections.abc import Callable

import logs
import metrics
import spans
import summaries
from filters import Json
from question import Question
from store import Store

SHARED = "from to step service attr limit"
# With each route's own parameters. Ignoring another would time an easier question.
ROUTES: dict[str, tuple[Callable[[Store, Question], Json | None], str]] = {
    "services": (summaries.services, ""),
    "overview": (summaries.overview, ""),
    "exceptions": (summaries.exceptions, ""),
    "endpoints": (spans.endpoints, "q order"),
    "endpoints/chart": (spans.chart, "metric top"),
    "traces": (spans.traces, "name status min_duration max_duration"),
    "logs": (logs.page, "q min_severity trace_id direction"),
    "metrics/query": (metrics.query, "name agg by"),
}


def answer(store: Store, question: Question) -> Json | None:
    """`None` stands for a 404."""
    if question.route.startswith("traces/"):
        return spans.trace(store, question.route.removeprefix("traces/"))
    route, own = ROUTES[question.route]
    if unknown := {name for name, _ in question.params} - {*SHARED.split(), *own.split()}:
        raise NotImplementedError(f"parameters {sorted(unknown)}")
    return route(store, question)
