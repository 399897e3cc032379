"""Turn a NumPy function into a graph, by calling it with values that record what is done to them.

A callable may read globals that change, so it is traced at every fit. Recording therefore only
appends tuples to a list, the tape, which is then the key to a cache of graphs.

Whatever a tracer does not record, it refuses. A refusal also marks the tape, so that a callable
which catches it and carries on is not taken for the model that it would be on arrays.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from momfit._expressions.graph import Node
from momfit._expressions.limits import MAX_TRACE_LENGTH
from momfit._expressions.replay import OPERATION_NAMES, Entry, Operand, replay
from momfit._expressions.trace_leftovers import BINARY, Slots, StandIn, evaluate

_LEAF: Entry = ("leaf",)
_REFUSED: Entry = ("refused",)  # written over the first entry, which is always a leaf

_UFUNC_NAMES = {
    ufunc: ufunc.__name__
    for ufunc in (vars(np).get(name) for name in OPERATION_NAMES)
    if isinstance(ufunc, np.ufunc)
}
_SCIPY_UFUNCS = ("erf", "erfc", "expit", "ndtr", "expm1", "log1p", "cbrt", "exp2")
# Narrower scalars are left out, since with booleans they would round or wrap in their own type.
_NUMPY_SCALARS = (np.float64, np.int64, np.bool_)


class _Refusal(BaseException):
    """Not an `Exception`, so that it passes most of the handlers in a callable."""


class _Tape(list[Entry]):
    __slots__ = ("tracers",)
    tracers: list[Any]  # every one made, to see afterwards whether the callable has kept any


class _Opaque(Slots):
    """A value on which everything is refused, unless a subclass records it."""

    __slots__ = ()
    _tape: _Tape

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        self._tape[0] = _REFUSED
        raise _Refusal

    __getattr__ = _refuse
    __array_ufunc__: Callable[..., Any] = _refuse
    __array_function__: Callable[..., Any] = _refuse

    # `isinstance` reads this when the type does not match, and so does `np.isscalar`.
    __class__ = property(_refuse)


# These are properties, so that even asking `hasattr(a, "__len__")` is refused.
_OTHER = (
    "neg pos abs invert lt le gt ge eq ne hash bool int float complex index round trunc floor ceil "
    "len iter reversed contains getitem setitem repr format reduce_ex divmod rdivmod"
)
for _name in _OTHER.split() + [side + name for name in BINARY for side in ("", "r")]:
    setattr(_Opaque, f"__{_name}__", property(_Opaque._refuse))


def _tracer(tape: _Tape, entry: Entry, has_rows: bool) -> _Tracer:
    tracer = _Tracer()
    tracer._tape = tape
    tracer._position = position = len(tape)
    tracer._has_rows = has_rows
    tape.append(entry)
    tape.tracers.append(tracer)
    if position > MAX_TRACE_LENGTH:
        tracer._refuse()
    return tracer


def _unary(name: str) -> Callable[[_Tracer], _Tracer]:
    return lambda self: _tracer(self._tape, (name, self._position), self._has_rows)


def _binary(name: str) -> Callable[[_Tracer, Any], _Tracer]:
    def method(self: _Tracer, other: Any) -> _Tracer:
        tape = self._tape
        if type(other) is _Tracer and other._tape is tape:
            has_rows = self._has_rows or other._has_rows
            return _tracer(tape, (name, self._position, other._position), has_rows)
        return _tracer(tape, (name, self._position, self._constant(other)), self._has_rows)

    return method


def _reflected(name: str) -> Callable[[_Tracer, Any], _Tracer]:
    return lambda self, other: _tracer(
        self._tape, (name, self._constant(other), self._position), self._has_rows
    )


def _in_place(name: str) -> Callable[[_Tracer, Any], _Tracer]:
    def method(self: _Tracer, other: Any) -> _Tracer:
        result = self._record(name, self, other)
        origin = self._tape[self._position][0]
        if self._has_rows and origin != "leaf":
            self._position = result._position  # as with an array, every alias sees the change
            return self
        # A scalar is replaced, not altered. But NumPy gives some as arrays of no dimensions.
        if self._has_rows or origin in ("where", "full_like", "copy", "as_float"):
            self._refuse()
        return result

    return method


def _arithmetic(name: str) -> tuple[Callable[[_Tracer, Any], _Tracer], ...]:
    return _binary(name), _reflected(name), _in_place(name)


class _Tracer(_Opaque):
    """A scalar, or an array with one value for each row."""

    __slots__ = ()
    _has_rows: bool
    _position: int

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("divide")
    __pow__, __rpow__, __ipow__ = _arithmetic("power")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __hash__ = _Opaque._refuse
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("absolute"), _unary("invert")

    # These take any arguments, since a TypeError for the wrong ones would not mark the tape.
    def astype(self, dtype: object = None, *args: object, **kwargs: object) -> _Tracer:
        if args or kwargs or dtype not in (float, np.float64, "float", "float64"):
            self._refuse()
        return self._record("as_float", self)

    def copy(self, *args: object, **kwargs: object) -> _Tracer:
        return self._refuse() if args or kwargs else self._record("copy", self)

    def ravel(self, *args: object, **kwargs: object) -> _Tracer:
        return self._refuse() if args or kwargs or not self._has_rows else self

    def flatten(self, *args: object, **kwargs: object) -> _Tracer:
        return self.ravel(*args, **kwargs).copy()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = _UFUNC_NAMES.get(ufunc)
        if name is None:
            name = ufunc.__name__
            special = sys.modules.get("scipy.special")
            if name not in _SCIPY_UFUNCS or getattr(special, name, None) is not ufunc:
                self._refuse()
        if options or method != "__call__":
            self._refuse()
        if len(inputs) == 1:
            return _tracer(self._tape, (name, self._position), self._has_rows)
        return self._record(name, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        try:
            return _ARRAY_FUNCTIONS[function](self, *args, **kwargs)
        except KeyError, TypeError, AttributeError:  # a function or arguments not handled
            self._refuse()

    def _record(self, name: str, *values: Any) -> _Tracer:
        operands: list[Operand] = []
        has_rows = False
        for value in values:
            if type(value) is _Tracer and value._tape is self._tape:
                operands.append(value._position)
                has_rows |= value._has_rows
            else:
                operands.append(self._constant(value))
        return _tracer(self._tape, (name, *operands), has_rows)

    def _constant(self, value: Any) -> str:
        kind = type(value)
        if kind is float:
            return float.hex(value)
        if kind is bool or (kind is int and value.bit_length() < 1024):
            return str(value)
        if kind in _NUMPY_SCALARS:
            return self._constant(value.item())
        if kind is np.ndarray and not value.ndim:
            return self._constant(value[()])
        self._refuse()


def _clip(tracer: _Tracer, a: Any, a_min: Any = None, a_max: Any = None) -> _Tracer:
    if a_min is None:
        return tracer._record("minimum", a, a_max)
    raised = tracer._record("maximum", a, a_min)
    return raised if a_max is None else tracer._record("minimum", raised, a_max)


def _full_like(tracer: _Tracer, a: Any, fill_value: Any, dtype: object = None) -> _Tracer:
    result = tracer._record("full_like", a if dtype is None else a.astype(dtype), fill_value)
    return result if result._has_rows == a._has_rows else tracer._refuse()


def _polyval(tracer: _Tracer, p: Any, x: Any) -> _Tracer:
    if type(p) not in (list, tuple) or not p or not x._has_rows:
        tracer._refuse()
    total = _full_like(tracer, x, p[0])
    for coefficient in p[1:]:
        total = total * x + coefficient
    return total


_ARRAY_FUNCTIONS: dict[object, Callable[..., _Tracer]] = {
    np.where: lambda tracer, condition, x, y: tracer._record("where", condition, x, y),
    np.sinc: lambda tracer, x: tracer._record("sinc", x),
    np.copy: lambda tracer, a: a.copy(),
    np.ravel: lambda tracer, a: a.ravel(),
    np.zeros_like: lambda tracer, a, dtype=None: _full_like(tracer, a, 0.0, dtype),
    np.ones_like: lambda tracer, a, dtype=None: _full_like(tracer, a, 1.0, dtype),
    np.full_like: _full_like,
    np.clip: _clip,
    np.polyval: _polyval,
}


class _Variables(_Opaque):
    """An array of shape (n_variables, n_rows), which may only be taken apart by variable."""

    __slots__ = ()

    def __init__(self, tape: _Tape, columns: range) -> None:
        self._tape = tape
        self._columns = columns  # their positions
        tape.tracers.append(self)

    def __iter__(self) -> Iterator[_Tracer]:
        return iter([self._tape.tracers[position] for position in self._columns])

    def __getitem__(self, key: Any) -> _Tracer | _Variables:
        if type(key) is tuple and len(key) == 2 and key[1] in (slice(None), ...):
            key = key[0]
        if type(key) is slice:
            return _Variables(self._tape, self._columns[key])
        if type(key) not in (int, np.int64):
            self._refuse()
        tracer: _Tracer = self._tape.tracers[self._columns[int(key)]]
        return tracer


class _Table(_Opaque):
    """Named columns, which become leaves as they are read."""

    __slots__ = ()

    def __init__(self, tape: _Tape, read: dict[str, _Tracer], *allowed: tuple[str, ...]) -> None:
        self._tape = tape
        self._columns = read, *allowed
        tape.tracers.append(self)

    def __getitem__(self, key: Any) -> _Tracer:
        read, names, _ = self._columns
        if type(key) is not str or key not in names:
            self._refuse()
        if key not in read:
            read[key] = _tracer(self._tape, _LEAF, True)
        return read[key]

    def __getattr__(self, name: str) -> Any:  # type: ignore[override]
        return self[name] if name in self._columns[2] else self._refuse()


def trace(
    function: Callable[..., Any],
    n_parameters: int,
    n_variables: int | None,
    columns: Sequence[Any] = (),
) -> Node | None:
    """The graph of `function(x, *parameters)`, or None unless it provably works row by row.

    `x` stands for a float64 array: one-dimensional if `n_variables` is None, and otherwise of
    shape (n_variables, n_rows). `columns` are its values, should the function keep a tracer.
    """
    tape = _begin(n_parameters)
    if n_variables is None:
        result = _run(function, _tracer(tape, _LEAF, True), tape, n_parameters)
    else:
        for _ in range(n_variables):
            _tracer(tape, _LEAF, True)
        positions = range(n_parameters, len(tape))
        result = _run(function, _Variables(tape, positions), tape, n_parameters)
    if _is_kept(tape):
        _stand_in(tape, n_parameters, columns, None)
        return None
    return None if result is None else replay(n_parameters, tuple(tape), result)


def trace_table(
    function: Callable[..., Any],
    n_parameters: int,
    table: Any,
    names: tuple[str, ...],
    attributes: tuple[str, ...],
) -> tuple[Node, tuple[str, ...]] | None:
    """As `trace`, where x gives `names` by key or `attributes` by dot. Also gives those read."""
    tape = _begin(n_parameters)
    leaves: dict[str, _Tracer] = {}
    result = _run(function, _Table(tape, leaves, names, attributes), tape, n_parameters)
    read = tuple(leaves)
    leaves.clear()
    if _is_kept(tape):
        _stand_in(tape, n_parameters, [table[name] for name in read], table)
        return None
    node = None if result is None else replay(n_parameters, tuple(tape), result)
    return None if node is None else (node, read)


def _begin(n_parameters: int) -> _Tape:
    tape = _Tape()
    tape.tracers = []
    for _ in range(n_parameters):
        _tracer(tape, _LEAF, False)
    return tape


def _run(function: Callable[..., Any], x: _Opaque, tape: _Tape, n_parameters: int) -> int | None:
    """The position of the result."""
    # `type(x)` is the one question that a tracer cannot notice being asked.
    code = getattr(function, "__code__", None)
    if code is not None and "type" in code.co_names:
        return None
    try:
        result = function(x, *tape.tracers[:n_parameters])
    except _Refusal, Exception:  # a real error shows again when the function is given arrays
        return None
    if type(result) is not _Tracer or result._tape is not tape or tape[0] is _REFUSED:
        return None
    return result._position


_UNSHARED = max(map(sys.getrefcount, [object()]))


def _is_kept(tape: _Tape) -> bool:
    """Whether anything but the tape holds a tracer. If not, they are freed."""
    if max(map(sys.getrefcount, tape.tracers)) > _UNSHARED:
        return True
    tape.tracers.clear()
    return False


def _stand_in(tape: _Tape, n_parameters: int, columns: Sequence[Any], table: Any) -> None:
    values = evaluate(tape, n_parameters, columns)
    for tracer in tape.tracers:
        if type(tracer) is _Tracer:
            tracer._value = values[tracer._position]
        elif type(tracer) is _Variables:
            tracer._value = np.array(np.broadcast_arrays(*[values[i] for i in tracer._columns]))
        else:
            tracer._value = table
        vars(object)["__class__"].__set__(tracer, StandIn)
    tape.tracers.clear()
