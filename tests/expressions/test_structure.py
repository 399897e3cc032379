import numpy as np
import pytest
from random_expressions import N_PARAMETERS, build, evaluate, numpy_function, random_case

from momfit._expressions import (
    amplitudes_outermost,
    column,
    gradient,
    has_kinks,
    linear_parameters,
    parameter,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("p0*exp(p1*x0) + p2", (0, 2)),
        ("p0 + (p1 - p0)/(1 + exp(p2 - x0))", (0, 1)),
        ("p0*(p1 + p2*x0)", (1, 2)),
        ("p0*p1*p2*x0", (0,)),
        ("p0*p0*x0 + p1/p2", (1,)),
        ("p0*(p0 + p1) + p2", (1, 2)),
        ("where(x0 < p0, p1, p2*x0)", (1, 2)),
        ("abs(p0) + x0**p1 + maximum(p2, x0)", ()),
    ],
)
def test_linear_parameters(text, expected):
    assert linear_parameters(build(text), 3) == expected


def test_settings_are_not_candidates():
    assert linear_parameters(build("p0*(p1 + p2*x0)"), 1) == (0,)


def test_largest_set_among_tangled_products():
    rng = np.random.default_rng(0)
    for _ in range(40):
        pairs = [(i, j) for i in range(9) for j in range(i) if rng.random() < 0.4]
        chosen = linear_parameters(sum(parameter(i) * parameter(j) for i, j in pairs), 9)
        valid = [m for m in range(512) if not any(m >> i & m >> j & 1 for i, j in pairs)]
        assert sum(1 << i for i in chosen) in valid
        assert len(chosen) == max(mask.bit_count() for mask in valid)


def test_many_tangled_parameters():
    ring = sum(parameter(i) * parameter((i + 1) % 200) * column(0) for i in range(200))
    assert len(linear_parameters(ring, 200)) == 100


def test_random_expressions_are_affine_where_claimed():
    for seed in range(200):
        case = random_case(seed)
        step = np.zeros(3)
        chosen = list(linear_parameters(build(case.text), 3))
        step[chosen] = np.array([0.3, 0.2, 0.4])[chosen]
        function = numpy_function(case.text)
        low, middle, high = (
            function(case.columns, *case.parameters + k * step) for k in (-1, 0, 1)
        )
        np.testing.assert_allclose(low + high, 2 * middle, atol=1e-9, err_msg=case.text)


@pytest.mark.parametrize(
    "text",
    ["abs(x0-p0)", "minimum(p0, x0)", "where(x0-p0, 1, 2)", "x0 > p0", "sign(p0)", "floor(p0*x0)"],
)
def test_kinks(text):
    assert has_kinks(build(text))


@pytest.mark.parametrize("text", ["p0*abs(x0)", "(x0/p0)**p1", "where(x0 > 1, p0, p1*x0)"])
def test_no_kinks(text):
    assert not has_kinks(build(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("p0*x0/(p1 + x0) - p2*x0*exp(p1*x1)", "p0*(x0/(p1 + x0)) - p2*(x0*exp(p1*x1))"),
        ("x0*p0*x1*p1", "(p1*p0)*(x0*x1)"),
        ("floor(p0*x0*x1)/(p1*x0*x1)", "floor(p0*x0*x1)/(p1*x0*x1)"),
    ],
)
def test_amplitudes_move_out_of_products_but_not_of_denominators_or_functions(text, expected):
    assert amplitudes_outermost(build(text)) is build(expected)


def test_moving_the_amplitudes_keeps_the_values_and_slopes():
    for seed in range(300):
        case = random_case(seed)
        node = amplitudes_outermost(build(case.text))
        case.check(evaluate([node, *gradient(node, N_PARAMETERS)], case.parameters, case.columns))
