import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_expressions import FUNCTIONS

import momfit
from momfit._models.formulas import bind_formula


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a*exp(b*x)", set()),
        ("a*exp(-((x - m)/s)**2)", {(1, 2, -3)}),
        ("a/s*exp(-((x - m)/s)**2)", {(-1, -2, 3)}),
        ("a*exp(b*x) + c*exp(d*x)", {(3, 4, 1, 2)}),
        ("a + (b - a)/(1 + exp((m - x)/s))", {(2, 1, 3, -4)}),
        ("a*sin(w*x + p)", {(-1, -2, -3)}),
        ("a*exp(-((x - 656.3)/s)**2) + b*x", {(1, -2, 3)}),
        ("a + b*abs((x - m)/s)", {(1, 2, 3, -4)}),
        ("a + b*maximum(x - m, 0) + c*maximum(x - n, 0)", {(1, 4, 5, 2, 3)}),
        ("a + b*x + c*(x >= 50)", set()),
        ("(v + d*(x == 1) + e*(x == 2))*x/(k + x)", set()),
        ("a*exp(-k*(x - 50)) + c", set()),
        ("a + b*maximum(x, 0) + c*minimum(x, 0)", set()),
        ("c**2*x + where(x < 10, 0, c)", set()),
        ("a - b*(exp(x/n*38.7) - 1) - c*x", set()),
    ],
)
def test_finds_the_relabellings(formula, expected):
    model = bind_formula(formula, ("x",), ()).model
    assert set(map(tuple, model.symmetries.tolist())) == expected


TERMS = [
    "{p}", "{p}*x", "{p}**2*x", "{p}*(x >= {c})", "{p}*(x == {c})", "{p}*(x < {q} - {c})",
    "{p}*exp(-{q}*(x - {c})/9)", "{p}*exp(-((x - {c})/{q})**2)", "{p}*exp(-((x - {q})/{r})**2)",
    "{p}*maximum(x - {c}, 0)", "{p}*minimum(x, {q}*{c})", "where(x < {c}, {p}, {q}*x)",
    "{p}*tanh((x - {c} - {q})/{r})", "{p}*sin({q}*x + {r})", "{p}/(1 + exp(({c} - x)/{q}))",
    "1e-13*{p}*x**6", "{p}*abs(x - {q}*{c})", "{p}*floor(x/{c})", "{p}*sign(x - {c})",
]  # fmt: skip


def test_every_symmetry_found_holds_far_from_where_it_was_tried():
    rng, x, n_found = np.random.default_rng(0), np.arange(-120.0, 121), 0
    for _ in range(400):
        formula = " + ".join(
            term.format(c=rng.choice([2, 10, 50, -30]), **dict(zip("pqr", names, strict=True)))
            for term in rng.choice(TERMS, 3)
            for names in [rng.choice(list("abdefghk"), 3, replace=False)]
        )
        model = bind_formula(f"{formula} + x", ("x",), ()).model
        theta = rng.uniform(0.5, 3, model.k) * rng.choice([-1, 1], model.k)

        def curve(theta, formula=formula, names=model.names):
            with np.errstate(all="ignore"):
                return eval(formula, dict(FUNCTIONS), dict(zip(names, theta, strict=True), x=x))

        for mapping in model.symmetries:
            image = np.sign(mapping) * theta[np.abs(mapping) - 1]
            assert_allclose(curve(image), curve(theta), rtol=1e-9, atol=1e-9, err_msg=formula)
            n_found += 1
    assert n_found > 100


@pytest.mark.parametrize("method", ["nls", "mm", "mom"])
@pytest.mark.parametrize("start", [None, (1, 1, 1)])
def test_a_step_down_keeps_its_sign(method, start):
    x = np.arange(100.0)
    y = 10 + 0.2 * x - 5 * (x >= 50) + np.random.default_rng(0).normal(0, 0.05, 100)
    r = momfit.fit("a + b*x + c*(x >= 50)", x, y, method=method, start=start)
    assert_allclose(r.theta, [10, 0.2, -5], rtol=0.02)
