"""A route of the query API with its parameters, as `docs/api.md` defines them."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

SECOND = 10**9
UNIT_NANOS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND}
UNIT_NANOS |= {"m": 60 * SECOND, "h": 3600 * SECOND, "d": 86400 * SECOND}
SEVERITIES = {"trace": 1, "debug": 5, "info": 9, "warn": 13, "error": 17, "fatal": 21}


@dataclass(frozen=True)
class Question:
    route: str
    params: list[tuple[str, str]]

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.params if key == name]

    def get(self, name: str, default: str = "") -> str:
        return next(iter(self.all(name)), default)

    def time(self, name: str) -> int:
        """Unix nanoseconds, which `datetime` alone would round."""
        seconds, _, fraction = self.get(name).removesuffix("Z").partition(".")
        whole = datetime.fromisoformat(seconds).replace(tzinfo=UTC).timestamp()
        return int(whole) * SECOND + int(fraction.ljust(9, "0"))

    def duration(self, name: str) -> int:
        parts = re.findall(r"(\d+)([a-z]+)", self.get(name))
        return sum(int(number) * UNIT_NANOS[unit] for number, unit in parts)

    @property
    def step(self) -> int:
        """In nanoseconds. No check rests on the default, which gives a few hundred buckets."""
        return (
            self.duration("step")
            or ((self.time("to") - self.time("from")) // (300 * SECOND) + 1) * SECOND
        )

    @property
    def limit(self) -> int:
        return int(self.get("limit", "50"))

    @property
    def min_severity(self) -> int:
        text = self.get("min_severity", "0")
        return SEVERITIES.get(text.lower()) or int(text)


def rfc3339(nanos: int) -> str:
    seconds, fraction = divmod(nanos, SECOND)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09}Z"
