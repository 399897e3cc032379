import numpy as np
import pytest
from random_expressions import build, evaluate, random_case

from momfit._expressions import (
    amplitudes_outermost,
    call,
    column,
    compile_program,
    constant,
    gradient,
    hoist,
    parameter,
)
from momfit._expressions import parse as parse_formula


def least_squares_program(text):
    model = parse_formula(text).model
    names = [name for name in model.names if name != "x"]
    node = model.build({"x": column(0)} | {name: parameter(i) for i, name in enumerate(names)})
    node = amplitudes_outermost(node)
    hoisted, outputs = hoist([column(1) - node, *gradient(node, len(names))], 1, 2)
    return compile_program(outputs, len(names), 2 + len(hoisted))


@pytest.mark.parametrize(
    ("text", "n_instructions", "n_divisions"),
    [
        ("a*exp(b*x)", 3, 0),
        ("a*x**b", 3, 0),
        ("a*exp(-x/tau)", 3, 0),
        ("v*x/(k + x)", 4, 1),
        ("a + (b - a)/(1 + exp((m - x)/s))", 9, 1),
        ("c + (d - c)/(1 + (x/e)**h)", 10, 1),
    ],
)
def test_common_models_are_short(text, n_instructions, n_divisions):
    operations = [instruction[0] for instruction in least_squares_program(text).body]
    assert len(operations) <= n_instructions
    assert operations.count("div") + operations.count("divadd") == n_divisions
    assert "log" not in operations


def test_disassembly():
    program = compile_program([build("exp(-p0*x0) + 2")], 1, 1)
    assert program.disassemble().splitlines() == [
        "setup:",
        "  u0 = neg(p0)",
        "body:",
        "  r0 = expmul(u0, x0)",
        "  r0 = add(2.0, r0)",
        "outputs: r0",
    ]


def test_every_output_is_a_register():
    outputs = [constant(4), parameter(0), column(0), parameter(0) + 1, column(0)]
    expected = [[4, 4], [2, 2], [5, 6], [3, 3], [5, 6]]
    np.testing.assert_array_equal(evaluate(outputs, [2], [[5, 6]]), expected)


def test_a_long_sum_reuses_its_registers():
    node = build(" + ".join(f"sin({k}*x0)" for k in range(1, 501)))
    assert compile_program([node], 0, 1).n_registers == 2
    expected = np.sin(0.3 * np.arange(1, 501)).sum()
    np.testing.assert_allclose(evaluate([node], [], [[0.3]]), expected)


@pytest.mark.parametrize("text", ["p1*x0", "p0*x1"])
def test_leaves_out_of_range_are_refused(text):
    with pytest.raises(ValueError, match="reads more than"):
        compile_program([build(text)], 1, 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("floor(x0/p0)", 1),
        ("x0/p0 >= 1", 1),
        ("arccos(x0/p0)", 0),
        ("sqrt(p0*p0 - x0*x0)", 0),
        ("sqrt(x0/p0 - 1)", 0),
        ("(2*(x0/p0 - 1))**0.7", 0),
    ],
)
def test_rounding_is_kept_where_it_decides_the_result(text, expected):
    for value in [49, *np.linspace(0.1, 9, 30)]:
        assert evaluate([build(text)], [value], [[value]]) == expected


def test_division_by_a_constant_too_small_to_invert():
    assert evaluate([build("x0/1e-310")], [], [[1e-310]]) == 1


def test_hoist_takes_maximal_costly_nodes_of_the_variables():
    hoisted, outputs = hoist([build("log(x1) - p0*(2*log(x0) + 1) + p1*x0*x0")], 1, 5)
    assert hoisted == [build("2*log(x0) + 1")]
    expected = call("log", column(1)) - parameter(0) * column(5) + build("p1*x0*x0")
    assert outputs == [expected]


def test_hoist_leaves_cheap_work():
    node = build("p0*(x0*x0 + 1) + exp(p1*x0)")
    assert hoist([node], 1, 1) == ([], [node])


def test_hoisting_before_or_after_differentiating_changes_no_value():
    for seed in range(600, 850):
        case = random_case(seed)
        node = build(case.text)
        for is_first in (False, True):
            hoisted, outputs = hoist([node] if is_first else [node, *gradient(node, 3)], 2, 2)
            if is_first:
                outputs += gradient(outputs[0], 3)
            columns = [*case.columns, *evaluate(hoisted, [], case.columns)]
            case.check(evaluate(outputs, case.parameters, columns))
