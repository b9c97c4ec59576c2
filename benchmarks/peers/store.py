"""What a peer provides: tables `spans`, `logs` and `points`, and its own way to say things in SQL.

The tables' columns have the same names in every peer, so the queries' outlines are shared.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from batches import Batch

Row = Sequence[Any]

EXCEPTION_PARTS = ("type", "message", "stacktrace")
#: What an exception's `fingerprint` ignores. That column is 0 for any other event or log.
NUMBERS = "0x[0-9a-fA-F]+|[0-9]+"


@dataclass(frozen=True)
class Limits:
    memory_bytes: int
    threads: int


class Store(ABC):
    #: Spent in SQL on the current question. Shaping rows into an answer is not counted.
    seconds = 0.0
    _timeout = 0.0

    #: A `FROM` item with a row for each span event: its span's columns, `event`, `event_time`
    #: and `fingerprint`.
    span_events: str
    #: Orders logs by time, with `{0}` for the direction.
    log_order: str

    def start_clock(self, timeout: float) -> None:
        self.seconds, self._timeout = 0.0, timeout

    def rows(self, sql: str) -> Sequence[Row]:
        if self.seconds >= self._timeout:
            raise TimeoutError
        start = time.perf_counter()
        try:
            result = self.execute(sql, self._timeout - self.seconds)
        finally:
            self.seconds += time.perf_counter() - start
        return self.decode(result)

    def text(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"

    def texts(self, values: Iterable[str]) -> str:
        return "(" + ", ".join(map(self.text, values)) + ")"

    def of_traces(self, trace_ids: Sequence[str]) -> str:
        """The condition that finds all spans of these traces."""
        return f"trace_id IN {self.texts(trace_ids)}"

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def insert(self, table: str, block: Batch) -> None: ...

    @abstractmethod
    def settle(self) -> None:
        """Leaves the tables in their best state for reading, with no work in the background."""

    @abstractmethod
    def disk_bytes(self) -> int: ...

    @abstractmethod
    def execute(self, sql: str, timeout: float) -> Any: ...

    @abstractmethod
    def decode(self, result: Any) -> Sequence[Row]: ...

    @abstractmethod
    def instant(self, nanos: int) -> str: ...

    @abstractmethod
    def nanos(self, time: str) -> str: ...

    @abstractmethod
    def bucket(self, step: int) -> str:
        """The Unix milliseconds at which a row's bucket of `step` nanoseconds starts."""

    @abstractmethod
    def percentiles(self, percents: Sequence[int]) -> str:
        """The list of `duration`'s percentiles, each within 1% of the nearest-rank value."""

    @abstractmethod
    def attribute(self, column: str, key: str) -> str:
        """As text, which is empty if the key is missing."""

    @abstractmethod
    def attributes(self, value: Any) -> dict[str, str]:
        """Reads a column of attributes from a row."""

    @abstractmethod
    def contains(self, column: str, part: str) -> str:
        """In any case."""

    @abstractmethod
    def arg_min(self, value: str, key: str) -> str: ...

    @abstractmethod
    def arg_max(self, value: str, key: str) -> str: ...

    @abstractmethod
    def bucket_sums(self, keys: str, source: str) -> str:
        """Selects `keys` and the element-wise sum of `counts`, less `earlier` unless `whole`."""
