"""Random expressions with independent values and slopes, and a NumPy interpreter of programs."""

import re
from dataclasses import dataclass

import numpy as np
from scipy import special

from momfit._expressions import column, compile_program, parameter, parse

N_PARAMETERS = 3
N_COLUMNS = 2
LEAVES = {f"p{i}": parameter(i) for i in range(N_PARAMETERS)}
LEAVES |= {f"x{i}": column(i) for i in range(N_COLUMNS)}

_NUMPY_NAMES = (
    "abs sign floor sqrt cbrt exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan "
    "arctan2 sinh cosh tanh arcsinh arccosh arctanh minimum maximum where"
)
FUNCTIONS = {name: getattr(np, name) for name in _NUMPY_NAMES.split()}
FUNCTIONS |= {"erf": special.erf, "erfc": special.erfc}


def _clear_nan(values):
    return np.where(np.isnan(values), 0.0, values)


def _pow(base, exponent, log_abs_base):
    fast = np.exp(exponent * log_abs_base)
    is_plain = (base > 0) & np.isfinite(exponent * log_abs_base)
    return np.where(is_plain, fast, np.power(base, exponent))


def _fma(a, b, c):
    return (np.longdouble(a) * b + c).astype(float)


MACHINE_OPERATIONS = FUNCTIONS | {
    "copy": np.positive,
    "neg": np.negative,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fma": _fma,
    "fms": lambda a, b, c: _fma(a, b, -c),
    "fnma": lambda a, b, c: _fma(-a, b, c),
    "divadd": lambda a, b, c: a / (b + c),
    "chain": lambda a, b: _clear_nan(a * b),
    "chain3": lambda a, b, c: _clear_nan(a * b * c),
    "expmul": lambda a, b: np.exp(a * b),
    "pow": _pow,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}


def run_program(program, parameters, columns):
    """The outputs, of shape (n_outputs, n_rows), checking each slot that is read or written."""
    columns = np.asarray(columns, dtype=float)
    assert (len(parameters), len(columns)) == (program.n_parameters, program.n_columns)
    first_register = program.n_uniforms + program.n_columns
    registers = range(first_register, first_register + program.n_registers)
    slots = dict(enumerate(np.array([*parameters, *program.constants], dtype=float)))

    def execute(instructions, writable):
        for op, out, *operands in instructions:
            assert out in writable
            with np.errstate(all="ignore"):
                slots[out] = np.float64(MACHINE_OPERATIONS[op](*[slots[i] for i in operands]))

    execute(program.setup, range(len(slots), program.n_uniforms))
    slots.update(enumerate(columns, program.n_uniforms))
    execute(program.body, registers)
    assert all(slot in registers for slot in program.outputs)
    return np.array([np.broadcast_to(slots[i], columns.shape[1]) for i in program.outputs])


def evaluate(nodes, parameters, columns):
    """Compile and run."""
    return run_program(compile_program(nodes, len(parameters), len(columns)), parameters, columns)


def build(text):
    """The graph of a formula in p0, p1, p2, x0 and x1."""
    return parse(text).model.build(LEAVES)


# Each form keeps its operands inside its domain. `A`, `B` and `C` stand for subexpressions.
_ARITHMETIC = ["A + B", "A - B", "A * B", "A * B", "-A", "A / (1.5 + B**2)", "A * B + C", "A / p1"]
_SMOOTH = [
    *(f"{name}(A)" for name in ["sin", "cos", "arctan", "tanh", "arcsinh", "erf", "erfc"]),
    *(f"{name}(sin(A))" for name in ["exp", "expm1", "tan", "sinh", "cosh"]),
    *(f"{name}(0.5 + A**2)" for name in ["log", "log1p", "log2", "log10", "sqrt", "cbrt"]),
    *(f"{name}(0.9 * sin(A))" for name in ["arcsin", "arccos", "arctanh"]),
    *(f"(0.5 + A**2)**{power}" for power in [-2, -1.5, -0.5, 0.3, 1.5]),
    *(f"({base})**sin(A)" for base in ["x0", "p0", "x0/p1", "p2*x1", "p0/x1", "2", "1 + B**2"]),
    "(p0*x0)**p1",
    "exp(-x0*p2) * A",
    "A**3",
    "arccosh(1.5 + A**2)",
    "arctan2(A, 1 + B**2)",
    "expit(A)",
]
_KINKED = [
    "abs(A)",
    "sign(A) * B",
    "floor(x0 * p1) * A",
    "minimum(A, B)",
    "maximum(A, B)",
    "where(x0 < p0, A, B)",
    "where(p1 >= p2, A, B)",
    "(x1 > p2) * A",
]

# Continuations of the functions that are not analytic, right to first order in the imaginary part.
_COMPLEX_FUNCTIONS = FUNCTIONS | {
    "abs": lambda a: a * np.sign(np.real(a)),
    "sign": lambda a: np.sign(np.real(a)),
    "floor": lambda a: np.floor(np.real(a)),
    "cbrt": lambda a: a ** (1 / 3),
    "log1p": lambda a: np.log(1 + a),
    "arctan2": lambda a, b: np.arctan(a / b),
    "minimum": lambda a, b: np.where(np.real(a) <= np.real(b), a, b),
    "maximum": lambda a, b: np.where(np.real(a) >= np.real(b), a, b),
}


def random_formula(rng, depth=4):
    """Text that is both a formula and a NumPy expression, finite where the leaves are positive."""
    if depth == 0 or rng.random() < 0.1:
        return str(rng.choice([*LEAVES, *LEAVES, "0.7", "2.0", "1.0"]))
    forms = [_ARITHMETIC, _SMOOTH, _KINKED][rng.choice(3, p=[0.55, 0.35, 0.1])]
    form = str(rng.choice(forms))
    parts = {letter: f"({random_formula(rng, depth - 1)})" for letter in "ABC" if letter in form}
    return re.sub("[ABC]", lambda match: parts[match[0]], form)


def numpy_function(text, functions=FUNCTIONS):
    """`text` as Python reads it: a function of (x, p0, p1, p2)."""
    source = "lambda x, p0, p1, p2: " + re.sub(r"x(\d)", r"x[\1]", text)
    return eval(source, {"expit": lambda a: 0.5 + 0.5 * np.tanh(a / 2), **functions})


@dataclass
class Case:
    """A formula, a point, and `expected`: the values, then the slope in each parameter."""

    text: str
    parameters: np.ndarray
    columns: np.ndarray
    expected: np.ndarray

    def check(self, actual):
        # Terms may cancel, so the error is judged against the largest number in the row.
        scale = 1 + np.abs(self.expected).max(axis=0)
        np.testing.assert_allclose(
            actual / scale, self.expected / scale, rtol=0, atol=1e-10, err_msg=self.text
        )


def make_case(text, parameters, columns):
    """Values by NumPy and slopes by the complex step."""
    step = 1e-40
    continued = numpy_function(text, _COMPLEX_FUNCTIONS)
    expected = [numpy_function(text)(columns, *parameters)]
    for direction in np.eye(N_PARAMETERS):
        expected.append(np.imag(continued(columns, *(parameters + 1j * step * direction))) / step)
    return Case(text, parameters, columns, np.array(np.broadcast_arrays(columns[0], *expected)[1:]))


def random_case(seed, n_rows=7):
    """A reproducible random `Case`."""
    rng = np.random.default_rng(seed)
    text = random_formula(rng)
    parameters = rng.uniform(0.5, 2, N_PARAMETERS)
    return make_case(text, parameters, rng.uniform(0.5, 2, (N_COLUMNS, n_rows)))
