import dataclasses
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from random_expressions import MACHINE_OPERATIONS, N_COLUMNS, N_PARAMETERS, build, random_case

from momfit._expressions import Program, compile_program, gradient
from momfit._kernels.machine import INSTRUCTION_SETS, OPCODES, Tape
from momfit._kernels.rows import rectangular

every_set = pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)

TINY, HUGE = np.finfo(float).tiny, np.finfo(float).max
MAGNITUDES = [0, 5e-324, 1e-310, TINY, 1e-200, 1e-17, 1e-8, 0.5, 1, 1 + 2e-16, 2, 3, 10, np.pi / 2]
MAGNITUDES += [np.pi, 22.5, 706.9, 708.5, 709.5, 709.9, 710.4, 744.9, 745.3, 999_999.5, 1e9 + 0.5]
MAGNITUDES += [2.0**53, 1e22, 1e200, HUGE, np.inf]
EDGES = np.array([*MAGNITUDES, *np.negative(MAGNITUDES), np.nan])
TERNARY = ("fma", "fms", "fnma", "divadd", "chain3", "where", "pow")
BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "chain",
    "expmul",
    "arctan2",
    "minimum",
    "maximum",
    "lt",
    "le",
    "eq",
    "ne",
]


def arity(name):
    return 3 if name in TERNARY else 2 if name in BINARY else 1


def run(name, operands, instruction_set, uniform=()):
    """One instruction. The operands at the positions in `uniform` are passed as parameters."""
    n = len(operands)
    slots = [i if i in uniform else n + i for i in range(n)]
    program = Program(n, (), n, n, 1, (), ((name, 2 * n, *slots),), (2 * n,))
    rows = rectangular(tuple(map(np.ascontiguousarray, operands)), 1, len(operands[0]))
    return Tape(program, instruction_set).evaluate(rows, np.array([o[0] for o in operands]))[0]


def operands_for(name):
    rng = np.random.default_rng(0)
    free = 2 if name == "pow" else arity(name)
    if name in ("fma", "fms", "fnma"):
        # Whether a product overflows or cancels depends on whether it is fused.
        edges = [np.array([np.inf, 0, np.nan, 2])] * 3
        spread = [rng.uniform(1, 2, 3000), rng.uniform(1, 2, 3000), rng.uniform(9, 99, 3000)]
    else:
        edges = [EDGES] * free
        spread = rng.normal(size=(free, 6000)) * 10 ** rng.uniform(-3, 2, (free, 6000))
    operands = [
        np.append(grid.ravel(), more)
        for grid, more in zip(np.meshgrid(*edges), spread, strict=True)
    ]
    with np.errstate(all="ignore"):
        return [*operands, np.log(np.abs(operands[0]))] if name == "pow" else operands


@every_set
@pytest.mark.parametrize("name", OPCODES)
def test_operation_equals_numpy(name, instruction_set):
    operands = operands_for(name)
    with np.errstate(all="ignore"):
        expected = np.power(*operands[:2]) if name == "pow" else MACHINE_OPERATIONS[name](*operands)
    # xsimd's erf is good to 35 ulp. SciPy's erfc loses digits in its tail, and flushes early.
    rtol = {"pow": 5e-14, "erf": 1e-14, "erfc": 1e-13}.get(name, 1e-15)
    atol = 1e-307 if name == "erfc" else 1e-323
    actual = run(name, operands, instruction_set)
    np.testing.assert_allclose(actual, expected.astype(float), rtol=rtol, atol=atol)


@every_set
@pytest.mark.parametrize("name", OPCODES)
def test_a_lane_does_not_depend_on_its_neighbours(name, instruction_set):
    operands = operands_for(name)
    order = np.random.default_rng(1).permutation(len(operands[0]))
    shuffled = run(name, [values[order] for values in operands], instruction_set)
    np.testing.assert_array_equal(shuffled, run(name, operands, instruction_set)[order])


@every_set
@pytest.mark.parametrize("name", OPCODES)
def test_uniform_operands_act_as_constant_columns(name, instruction_set):
    positions = range(arity(name))
    for uniform in itertools.chain(*[itertools.combinations(positions, n) for n in (1, 2, 3)]):
        operands = np.random.default_rng(2).uniform(0.1, 0.9, (arity(name), 43))
        operands[list(uniform)] = operands[list(uniform), :1]
        expected = run(name, operands, instruction_set)
        np.testing.assert_array_equal(run(name, operands, instruction_set, uniform), expected)


@every_set
def test_random_expressions_equal_numpy_and_the_complex_step(instruction_set):
    for seed in range(300):
        case = random_case(seed, n_rows=1 + seed * 7 % 330)
        node = build(case.text)
        program = compile_program([node, *gradient(node, N_PARAMETERS)], N_PARAMETERS, N_COLUMNS)
        rows = rectangular(tuple(case.columns), 1, case.columns.shape[1])
        case.check(Tape(program, instruction_set).evaluate(rows, case.parameters))


def test_a_corrupt_program_is_refused_or_stays_in_its_registers():
    """Under the sanitizers, this shows that no accepted program reads out of bounds."""
    rng = np.random.default_rng(3)
    refused = 0
    for seed in range(1500):
        program = compile_program([build(random_case(seed % 50).text)], N_PARAMETERS, N_COLUMNS)
        wild = int(rng.choice([-1, 0, 1, 2, 5, 9, 30, 2**31, 2**62]))
        field = rng.choice(["n_parameters", "n_uniforms", "n_columns", "n_registers", "outputs",
                            "body", "body", "setup"])  # fmt: skip
        if field in ("body", "setup"):
            code = [list(instruction) for instruction in getattr(program, field)] or [["exp", 0, 0]]
            chosen = code[rng.integers(len(code))]
            place = rng.integers(len(chosen))
            chosen[place] = wild if place else str(rng.choice([*OPCODES, "jump"]))
            wild = tuple(map(tuple, code))
        corrupt = dataclasses.replace(program, **{field: (wild,) if field == "outputs" else wild})
        try:
            values = Tape(corrupt).evaluate(rectangular((np.ones(9),) * 2, 1, 9), np.ones(3))
        except ValueError:
            refused += 1
        else:
            assert values.shape == (1, 9)
    assert 700 < refused < 1500


def test_a_tape_refuses_arrays_that_it_would_overrun():
    tape = Tape(compile_program([build("p2*x1")], 3, 2))
    with pytest.raises(ValueError, match="more columns"):
        tape.evaluate(rectangular((np.ones(4),), 1, 4), np.ones(3))
    with pytest.raises(ValueError, match="too short"):
        tape.evaluate(rectangular((np.ones(4),) * 2, 2, 2), np.ones(3))
    with pytest.raises(ValueError, match="too short"):
        rectangular((np.ones(4), np.ones(3)), 1, 4)
    with pytest.raises(TypeError, match="C-contiguous"):
        rectangular((np.ones(8)[::2],), 1, 4)


def run_with_isa(name, code):
    environment = os.environ | {"MOMFIT_ISA": name}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


@every_set
def test_momfit_isa_chooses_the_instruction_set(instruction_set):
    code = (
        "import momfit, numpy as np; momfit.show_config(); x = np.linspace(0, 2, 301);"
        "print([momfit.fit('a*exp(b*x)', x[:n], 3*np.exp(x[:n]/2), method=m, start=[2, 1])"
        ".theta.round(9).tolist() for n in (40, 301) for m in ('nls', 'mom')])"
    )
    output = run_with_isa(instruction_set, code).stdout
    assert f"instruction set: {instruction_set}\n" in output
    assert str([[3.0, 0.5]] * 4) in output


def test_an_unknown_instruction_set_names_the_choices():
    assert f"choose from {INSTRUCTION_SETS[0]}" in run_with_isa("mmx", "import momfit").stderr
