"""Data frames and arrays whose own Arrow stream would not do."""

import sys
from importlib import import_module
from itertools import chain
from typing import Any


def as_source(data: Any) -> Any:
    pandas, polars, pyarrow = map(sys.modules.get, ["pandas", "polars", "pyarrow"])
    if pandas and isinstance(data, pandas.DataFrame):
        # The stream would lack a named index that is a range, and have an unnamed one that is not.
        named = [name for name in data.index.names if name is not None and name not in data.columns]
        frame = (data.reset_index(named) if named else data).reset_index(drop=True)
        for name, column in frame.items():
            if column.dtype == object and _has_pairs(column):
                frame[name] = pandas.arrays.ArrowExtensionArray(_maps(column))
        return frame
    if polars and isinstance(data, polars.DataFrame):
        return data.cast({name: _typed(polars, dtype) for name, dtype in data.schema.items()})
    if pyarrow and isinstance(data, pyarrow.Array | pyarrow.ChunkedArray):
        # A stream of structs has no way to say that a whole row is null.
        return pyarrow.Table.from_struct_array(data)
    return data


def _has_pairs(column: Any) -> bool:
    """pandas holds a map as a list of pairs, in which pyarrow does not see a map again."""
    first = next((value for value in column.dropna() if not isinstance(value, list) or value), None)
    return isinstance(first, list) and isinstance(first[0], tuple) and len(first[0]) == 2


def _maps(column: Any) -> Any:
    pyarrow = import_module("pyarrow")
    keys, values = zip(*chain.from_iterable(column.dropna()), strict=True)
    map_type = pyarrow.map_(pyarrow.array(keys).type, pyarrow.array(values).type)
    return pyarrow.array(column, map_type)


def _typed(polars: Any, dtype: Any) -> Any:
    """Polars gives its `Null` type a buffer, which Arrow's C interface forbids."""
    if isinstance(dtype, polars.List):
        return polars.List(_typed(polars, dtype.inner))
    if isinstance(dtype, polars.Struct):
        return polars.Struct({field.name: _typed(polars, field.dtype) for field in dtype.fields})
    return polars.String if dtype == polars.Null else dtype
