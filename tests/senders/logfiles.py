"""Writes log files for the Collector to read, and keeps every line that it wrote."""

import json
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count

# How many lines of each level are written at a time.
LEVELS = {"DEBUG": 2, "INFO": 7, "WARN": 3, "ERROR": 5}
PINO_LEVELS = {"DEBUG": 20, "INFO": 30, "WARN": 40, "ERROR": 50}


def plain(level, order, _trace_id):
    return f"{level} order {order} was packed"


def as_json(level, order, trace_id):
    fields = {"level": level.lower(), "msg": "packed", "order": {"id": order}}
    return json.dumps(fields | {"trace_id": trace_id})


def logfmt(level, order, trace_id):
    return f'level={level.lower()} msg="order packed" order={order} trace_id={trace_id}'


def pino(level, order, trace_id):
    fields = {"level": PINO_LEVELS[level], "msg": "packed", "order": {"id": order}}
    return json.dumps(fields | {"trace_id": trace_id})


# The format of each service's lines. The last runs in a container.
FORMATS = {"plain": plain, "json": as_json, "logfmt": logfmt, "container": pino}


@dataclass
class Line:
    text: str
    level: str
    order: int
    trace_id: str


class LogFiles:
    def __init__(self, folder):
        self.log_dir = folder / "apps"
        self.docker_dir = folder / "docker"
        self.container_log = self.docker_dir / "containers/c0ffee/c0ffee-json.log"
        self.log_dir.mkdir()
        self.container_log.parent.mkdir(parents=True)
        self.lines = defaultdict(list)
        self.random = random.Random(1)
        self.orders = count(7_000_001)

    def write(self):
        """Appends lines of every level to each service's file."""
        for service, write_line in FORMATS.items():
            for level in Counter(LEVELS).elements():
                order = next(self.orders)
                trace_id = self.random.randbytes(16).hex()
                line = Line(write_line(level, order, trace_id), level, order, trace_id)
                self.lines[service].append(line)
                self.append(service, line.text)

    def append(self, service, text):
        path = self.log_dir / f"{service}.log"
        if service == "container":
            path = self.container_log
            time = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z"
            entry = {"log": f"{text}\n", "stream": "stdout", "attrs": {"tag": service}}
            text = json.dumps(entry | {"time": time})
        with path.open("a") as file:
            print(text, file=file)

    def count(self):
        return sum(map(len, self.lines.values()))
