"""The part of pandas with which callbacks lay out their own numbers.

No row takes a path, a function, or the name of one, as `agg` and `query` would.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ..rules import Kind, Refused, Table, call, read

if TYPE_CHECKING:
    from ..session import Session

_CELL_BYTES = 64
_FLOAT_FORMAT = re.compile(r"%\.\d{1,2}[efg]")
_DERIVING = """copy count dropna head idxmax idxmin max mean median min reset_index round set_index
sort_index sort_values std sum tail transpose to_dict tolist"""
_OPTIONS = "ascending axis by decimals drop keys n numeric_only orient"
_LAYOUT = "columns float_format header index index_label na_rep sep"


def _is_table(value: object) -> bool:
    return hasattr(value, "iloc")


def _sides(value: object) -> tuple[int, ...]:
    return getattr(value, "shape", ())


def _shape(data: Any) -> tuple[int, int]:
    """Two numbers whose product is at least the cells of a table that is made from this."""
    if not isinstance(data, dict | list | tuple):
        rows, columns, *_ = [*_sides(data), 1, 1]
        return rows, columns
    parts = list(data.values() if isinstance(data, dict) else data)
    labels = {key for each in parts if isinstance(each, dict) for key in each}
    aligned = sum(len(each) for each in parts if _is_table(each))
    longest = max((_shape(each)[0] for each in parts), default=1)
    return len(parts), len(labels) + aligned + longest


def _longest_text(values: Iterable[Any]) -> int:
    return max((len(each) for each in _cells(values) if isinstance(each, str | bytes)), default=0)


def _cells(values: Iterable[Any]) -> Iterator[object]:
    for value in values:
        if isinstance(value, dict):
            yield from _cells([*value, *value.values()])
        elif isinstance(value, list | tuple):
            yield from _cells(value)
        elif _is_table(value):
            yield from _cells([list(each) for each in value.axes])
            yield from _cells(cells.flat if (cells := value.to_numpy()).dtype == object else ())
        else:
            yield value


def _check_room(session: Session, cells: int, given: Iterable[Any]) -> None:
    """One text may be copied to every cell."""
    session.budget.check_memory(cells * max(_CELL_BYTES, _longest_text(given)))


def _owned(session: Session, made: Any) -> Any:
    if _is_table(made):
        # The plugin may write to it, and pandas shares the memory of a tensor or another table.
        made = made.copy()
        session.charge(made, made.size * _CELL_BYTES)
    return made


def _make(session: Session, function: Any, _: object, arguments: Any, options: Any) -> Any:
    given = [*arguments, *options.values()]
    # Each list of labels can multiply the cells of the data.
    rows, columns = _shape(given[0]) if given else (0, 0)
    labels = [len(each) for each in given[1:] if isinstance(each, list | tuple)]
    cells = max(rows * columns, rows * max(labels, default=0), _product_of_longest(labels))
    _check_room(session, cells, given)
    return _owned(session, function(*arguments, **options))


def _product_of_longest(lengths: list[int]) -> int:
    first, second, *_ = *sorted(lengths, reverse=True), 1, 1
    return first * second


def _concat(session: Session, function: Any, _: object, arguments: Any, options: Any) -> Any:
    tables = arguments[0]
    rows = sum(map(len, tables))
    columns = {name for each in tables for name in getattr(each, "columns", ())}
    widest = sum(_shape(each)[1] for each in tables)
    is_stacked = options.get("axis", 0) in (0, "index") and all(
        getattr(each, "columns", each.index[:0]).is_unique for each in tables
    )
    _check_room(session, rows * (len(columns) + 1 if is_stacked else widest), tables)
    return _owned(session, function(*arguments, **options))


def _derive(session: Session, function: Any, receiver: Any, arguments: Any, options: Any) -> Any:
    """A label that a key repeats picks all the rows of that label again."""
    table = receiver if _is_table(receiver) else receiver.obj
    keys = [part for each in arguments for part in (each if type(each) is tuple else [each])]
    repeats = _product_of_longest([len(each) for each in keys if isinstance(each, list | tuple)])
    if not all(map(_is_key, keys)):
        raise Refused("a table can be indexed only by labels, places, slices and lists of those")
    _check_room(session, table.size * repeats, [table] if repeats > 1 else [])
    return _owned(session, function(*arguments, **options))


def _is_key(key: object) -> bool:
    return not _sides(key)


def _assign(session: Session, function: Any, receiver: Any, arguments: Any, options: Any) -> None:
    table = receiver if _is_table(receiver) else receiver.obj
    if not session.budget.owns(table):
        raise Refused("this table is the script's; change its `copy()`")
    key, before = arguments[0], table.size
    if not all(isinstance(each, int | str) for each in (key if type(key) is tuple else [key])):
        raise Refused("only one row, column or cell of a table can be set at a time")
    rows, columns = _shape(table)
    added_rows, added_columns = _shape(arguments[1])
    _check_room(session, (rows + added_rows) * (columns + added_columns), arguments)
    function(*arguments)
    session.budget.take((table.size - before) * _CELL_BYTES)


def _text(session: Session, function: Any, table: Any, arguments: Any, options: Any) -> str:
    if not _FLOAT_FORMAT.fullmatch(options.get("float_format") or "%.1f"):
        raise Refused('`float_format` must be like "%.4f" in the sandbox')
    columns = max(_shape(table)[1], len(options.get("columns") or ()))
    _check_room(session, (len(table) + 1) * (columns + 1), [table, options])
    return str(function(**options))


def _save(_: Session, table: Any) -> object:
    columns = [table.iloc[:, at] for at in range(table.shape[1])]
    return list(table.index), list(table.columns), [_save_column(each) for each in columns]


def _save_column(column: Any) -> object:
    is_numeric = column.dtype.kind in "biuf"
    return column.to_numpy() if is_numeric else column.tolist()


def _load(session: Session, saved: Any) -> Any:
    import pandas

    index, names, columns = saved
    table = _make(session, pandas.DataFrame, None, [dict(enumerate(columns)), index], {})
    table.columns = names
    return table


_MAKING: dict[str, Any] = {"through": _make, "positional": 2}
_SHOWING: dict[str, Any] = {"through": _text, "positional": 0}
_LISTING = call("", "__iter__", run=lambda _, labelled: list(labelled))
_ITEMS = [
    call("", "__getitem__", "compute", through=_derive),
    call("", "__setitem__", "compute", through=_assign),
]
_TABLE_ROWS = [
    read("", "columns empty iloc index loc name shape values"),
    call("", "__len__ __contains__ __bool__"),
    _LISTING,
    call("", _DERIVING, "compute", keywords=_OPTIONS, positional=1, through=_derive),
    # A `dtype` could make each cell as large as it likes.
    call("", "to_numpy", "compute", positional=0, through=_derive),
    call("", "__repr__ __str__ to_csv to_string", "compute", keywords=_LAYOUT, **_SHOWING),
    *_ITEMS,
]

TABLE = Table(
    names=[
        call("pandas", "DataFrame Series", "compute", keywords="data index columns", **_MAKING),
        call(
            "pandas",
            "concat",
            "compute",
            keywords="axis ignore_index",
            positional=1,
            through=_concat,
        ),
    ],
    kinds=[
        Kind("DataFrame", _TABLE_ROWS, is_passable=True, save=_save, load=_load),
        Kind("Series", _TABLE_ROWS, is_passable=True),
        Kind("Index", [call("", "__len__ __contains__ tolist"), _LISTING]),
        Kind("_LocationIndexer", _ITEMS),
    ],
)
