"""Wraps the buffers that `src/peers/columns.rs` writes as Arrow arrays, without parsing a row."""

from typing import IO, Any, TypeAlias

import pyarrow as pa  # type: ignore[import-untyped]

Batch: TypeAlias = Any

TIME = pa.timestamp("ns")
ATTRIBUTES = pa.map_(pa.string(), pa.string())
# Any other column is text.
TYPES = {
    **dict.fromkeys(["time", "start_time"], TIME),
    **dict.fromkeys(["resource", "attributes"], ATTRIBUTES),
    **dict.fromkeys(["duration", "severity", "cumulative", "monotonic"], pa.int64()),
    **dict.fromkeys(["observations", "scale", "first_index", "zeros"], pa.int64()),
    "value": pa.float64(),
    "bounds": pa.list_(pa.float64()),
    "counts": pa.list_(pa.int64()),
    "event_times": pa.list_(TIME),
    "event_names": pa.list_(pa.string()),
    "event_attributes": pa.list_(ATTRIBUTES),
}


def read(columns: list[tuple[str, Any]], source: IO[bytes]) -> Batch:
    arrays = {name: _array(TYPES.get(name, pa.string()), shape, source) for name, shape in columns}
    return pa.record_batch(arrays)


def _array(kind: Any, shape: Any, source: IO[bytes]) -> Any:
    offsets, data = (pa.py_buffer(source.read(shape[part])) for part in ("offsets", "data"))
    length, children = shape["length"], shape["children"]
    if length == 0:
        return pa.array([], kind)
    if pa.types.is_string(kind):
        return pa.Array.from_buffers(kind, length, [None, offsets, data])
    if not children:
        return pa.Array.from_buffers(kind, length, [None, data])
    offsets = pa.Array.from_buffers(pa.int32(), length + 1, [None, offsets])
    if pa.types.is_map(kind):
        keys, values = (_array(pa.string(), child, source) for child in children)
        return pa.MapArray.from_arrays(offsets, keys, values)
    return pa.ListArray.from_arrays(offsets, _array(kind.value_type, children[0], source))


def join(batches: list[Batch]) -> Batch:
    return pa.Table.from_batches(batches)


def serialize(block: Batch) -> bytes:
    """As an Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, block.schema) as writer:
        writer.write_table(block)
    return bytes(sink.getvalue().to_pybytes())
