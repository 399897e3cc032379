"""What this layer knows about pandas, Polars and Arrow.

None of them is imported here: a value can only come from a library that is already loaded.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_from(value: object, library: str, *classes: str) -> bool:
    """Tell whether `value` is an instance of one of the library's named classes."""
    module = sys.modules.get(library)
    if module is not None:
        for name in classes:
            if isinstance(value, getattr(module, name, ())):
                return True
    return False


def _is_default(index: Any) -> bool:
    """Tell whether a pandas index says no more than the position."""
    # pandas makes a RangeIndex of any evenly spaced keys, such as years.
    is_range = is_from(index, "pandas", "RangeIndex")
    return is_range and index.name is None and (index.start, index.step) == (0, 1)


def is_indexed(value: Any, labels: Any, name: str) -> bool:
    """Tell whether `value` is a pandas Series to match to `labels` by its index."""
    if not is_from(value, "pandas", "Series"):
        return False
    if not _is_default(value.index):
        return True
    if labels is not None and len(labels) == len(value):
        places = value.index.get_indexer(labels)
        if (places >= 0).all() and (places != value.index).any():
            raise ValueError(
                f"{name} has a Series whose index, 0 to {len(value) - 1}, may be labels or "
                "positions, and the labels come in another order. To match by label, name the "
                "index with rename_axis. To match by position, call to_numpy()."
            )
    return False


def row_labels(value: Any) -> Any:
    """Return the index of a pandas frame if it says more than the position, or else None."""
    is_frame = is_from(value, "pandas", "DataFrame")
    return value.index if is_frame and not _is_default(value.index) else None


def frame_names(value: Any) -> list[Any] | None:
    """Return the column names of a data frame, or None for any other value."""
    names: list[Any] | None = None
    if is_from(value, "pandas", "DataFrame"):
        names = np.asarray(value.columns).tolist()
    elif is_from(value, "polars", "DataFrame"):
        names = value.columns
    elif is_from(value, "pyarrow", "Table", "RecordBatch"):
        names = value.schema.names
    return names


def frame_columns(value: Any) -> list[Any] | None:
    """Return the columns of a frame that NumPy must not convert whole, or else None.

    Polars and Arrow cast a frame's columns to one type, which can turn dates into numbers.
    """
    columns: list[Any] | None = None
    if is_from(value, "polars", "DataFrame"):
        columns = value.get_columns()
    elif is_from(value, "pyarrow", "Table", "RecordBatch"):
        columns = value.columns
    elif is_from(value, "polars", "Series") and hasattr(value.dtype, "fields"):
        columns = value.struct.unnest().get_columns()
    return columns


def refuse_lazy_frame(value: object, name: str) -> None:
    """Raise for a query, which the caller should run once and not at every fit."""
    if is_from(value, "polars", "LazyFrame"):
        raise TypeError(f"{name} is a Polars LazyFrame. Call .collect() on it first.")
    if is_from(value, "polars", "Expr") or is_from(value, "pandas.api.typing", "Expression"):
        raise TypeError(f"{name} is a column expression. Pass the column's name, or its values.")


def to_numpy(value: Any, *, exact: bool = False) -> NDArray[Any]:
    """Convert an array of any library, keeping its type, and its mask if it has one.

    Integers with gaps become floats, which would merge large identifiers. With `exact` they
    become Python objects instead.
    """
    if isinstance(value, np.ndarray):
        return value
    array: NDArray[Any]
    if getattr(type(value), "__dask_graph__", None) and value.__dask_graph__() is not None:
        raise TypeError(
            "A Dask collection was passed where the data must be in memory. "
            "Call .compute() on it first."
        )
    if is_from(value, "pandas", "Series", "Index", "Categorical"):
        array = value.to_numpy()
    elif is_from(value, "polars", "Series"):
        # NumPy has no integer this wide, and Polars panics when asked for one.
        wide = is_from(value.dtype, "polars", "Int128", "UInt128")
        array = np.array(value.to_list(), dtype=object) if wide else value.to_numpy()
    elif is_from(value, "pyarrow", "Array", "ChunkedArray"):
        if is_from(value.type, "pyarrow", "DictionaryType"):
            if value.type.value_type == "string_view":  # as from Polars; Arrow cannot decode it
                value = value.cast(sys.modules["pyarrow"].dictionary("int64", "large_string"))
            # Converted directly, a chunked dictionary's nulls come out as one of its values.
            value = value.cast(value.type.value_type)
        array = value.to_numpy(zero_copy_only=False)
    else:
        array = np.asanyarray(value)
    if exact and array.dtype.kind == "f" and (np.abs(array) >= np.float64(2**53)).any():
        if is_from(value, "pyarrow", "Array", "ChunkedArray"):
            return np.array(value.to_pylist(), dtype=object)
        if is_from(value, "polars", "Series"):
            return np.array(value.to_list(), dtype=object)
        return np.array(list(value), dtype=object)
    return array


def factorize(value: Any) -> tuple[NDArray[Any], Any] | None:
    """Have a column's own library find its codes (-1 where missing) and distinct values.

    That spares a Python object for each row of text. Returns None for other values.
    """
    if is_from(value, "pandas", "Series", "Index", "Categorical"):
        # pandas does not hash every kind of Arrow column, and plain arrays need no help.
        if is_from(value.dtype, "pandas", "StringDtype", "CategoricalDtype", "DatetimeTZDtype"):
            codes, distinct = value.factorize()
            return codes, distinct
    elif is_from(value, "polars", "Series"):
        if is_from(value.dtype, "polars", "String", "Categorical", "Enum"):
            polars = sys.modules["polars"]
            distinct = value.unique().drop_nulls().cast(polars.String)
            codes = value.cast(polars.Enum(distinct)).to_physical().cast(polars.Int64)
            return codes.fill_null(-1).to_numpy(), distinct
    elif is_from(value, "pyarrow", "ChunkedArray") and value.type in ("string", "large_string"):
        encoded = value.dictionary_encode().combine_chunks()
        return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary
    return None


def missing_types() -> set[type]:
    """Return the types whose only instance marks a missing value."""
    types: set[type] = {type(None), type(np.ma.masked)}
    if (pandas := sys.modules.get("pandas")) is not None:
        types.add(type(pandas.NA))
    return types
