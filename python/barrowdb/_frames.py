"""Data frames whose own Arrow stream would not do. No library is imported for this."""

import sys
from typing import Any


def as_source(data: Any) -> Any:
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(data, pandas.DataFrame):
        # The stream would lack a named index that is a range, and have an unnamed one that is not.
        named = [name for name in data.index.names if name is not None and name not in data.columns]
        return (data.reset_index(named) if named else data).reset_index(drop=True)
    if polars and isinstance(data, polars.DataFrame):
        return data.cast({name: _typed(polars, dtype) for name, dtype in data.schema.items()})
    return data


def _typed(polars: Any, dtype: Any) -> Any:
    """Polars gives its `Null` type a buffer, which Arrow's C interface forbids."""
    if isinstance(dtype, polars.List):
        return polars.List(_typed(polars, dtype.inner))
    if isinstance(dtype, polars.Struct):
        return polars.Struct({field.name: _typed(polars, field.dtype) for field in dtype.fields})
    return polars.String if dtype == polars.Null else dtype
