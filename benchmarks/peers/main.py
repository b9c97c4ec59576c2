"""One peer of `cliffless-bench peers`, which starts this and talks to it in lines of JSON.

It is sent batches of rows, then told to settle, then asked questions. See `src/peers/process.rs`.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import api
import batches
from question import Question
from store import Limits, Store

# Both systems load best in large blocks, and one of this size takes a few hundred MB at most.
BLOCK_ROWS = 262_144


def open_store(peer: str, directory: Path, limits: Limits) -> Store:
    # Imported late, so that either peer runs without the other's package.
    if peer == "clickhouse":
        from clickhouse import ClickHouse

        return ClickHouse(directory, limits)
    from flat_duckdb import FlatDuckDb

    return FlatDuckDb(directory, limits)


def receive() -> Any:
    line = sys.stdin.buffer.readline()
    return json.loads(line) if line else sys.exit()


def reply(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def receive_block() -> tuple[str, list[batches.Batch], bool]:
    """The next rows with their table, and whether more follow. A peer is sent one table only."""
    table, block = "", list[batches.Batch]()
    while sum(map(len, block)) < BLOCK_ROWS:
        if (header := receive()) == "settle":
            return table, block, False
        table = header["table"]
        block.append(batches.read(header["columns"], sys.stdin.buffer))
    return table, block, True


def load(store: Store) -> None:
    # The next block is made and received while this one is inserted.
    with ThreadPoolExecutor(1) as receiver:
        table, block, more = receive_block()
        while more:
            following = receiver.submit(receive_block)
            store.insert(table, batches.join(block))
            table, block, more = following.result()
    if block:
        store.insert(table, batches.join(block))
    store.settle()


def main() -> None:
    peer, directory, memory_bytes, threads, timeout = sys.argv[1:]
    store = open_store(peer, Path(directory), Limits(int(memory_bytes), int(threads)))
    reply(version=store.version())
    load(store)
    reply(disk_bytes=store.disk_bytes())
    while True:
        question = Question(**receive())
        store.start_clock(float(timeout))
        try:
            reply(answer=api.answer(store, question), seconds=store.seconds)
        except Exception as error:
            # A peer that times out or runs out of memory on one question may answer the next.
            reply(error=f"{type(error).__name__}: {error}"[:300], seconds=store.seconds)


if __name__ == "__main__":
    main()
