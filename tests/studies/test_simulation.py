import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import momfit
from momfit import MOM, simulate

X = np.linspace(0, 2, 20)
LINE = "a + b*x", {"a": 1.0, "b": 2.0}
CURVE = "a*exp(b*x)", {"a": 2.0, "b": 0.5}
VARIANCES = np.diag(np.linalg.inv(np.vander(X, 2, True).T @ np.vander(X, 2, True)))


def assert_near(table, measure, expected):
    assert (np.abs(table[measure] - expected) < 4 * table[f"{measure}_se"]).all(), table


def assert_same(first, second):
    np.testing.assert_equal(first.to_dict(), second.to_dict())


def test_a_straight_line_has_its_exact_theory():
    n = 6000
    table = simulate(*LINE, X, method="nls", noise=0.5, hypotheses={"b": 2.3}, replications=n)
    variances = 0.25 * VARIANCES
    assert table["parameter"].tolist() == ["a", "b"]
    for measure, expected in {"bias": 0, "mse": variances, "size": 0.05, "coverage": 0.95}.items():
        assert_near(table, measure, expected)
    np.testing.assert_allclose(table["bias_se"], np.sqrt(variances / n), rtol=0.05)
    np.testing.assert_allclose(table["mse_se"], variances * np.sqrt(2 / n), rtol=0.1)
    np.testing.assert_allclose(table["size_se"], np.sqrt(0.05 * 0.95 / n), rtol=0.1)
    power = stats.ncf.sf(stats.f.isf(0.05, 1, 18), 1, 18, 0.3**2 / variances[1])
    assert_near(table.where(null=2.3), "power", power)
    assert np.isnan(table["power"][0])


def test_a_joint_hypothesis_has_a_row_of_its_own():
    hypotheses = [{"b": [2.1, 2.2]}, {"b": 2.2, "a": 1.2}]
    table = simulate(*LINE, X, method="nls", hypotheses=hypotheses, alpha=0.1, replications=3000)
    assert table["hypothesis"].tolist() == ["", "b=2.1", "b=2.2", "a=1.2, b=2.2"]
    joint = table.where(parameter="a, b")
    assert_near(joint, "size", 0.1)
    distance = np.square(0.2 + 0.2 * X).sum()
    assert_near(joint, "power", stats.ncf.sf(stats.f.isf(0.1, 2, 18), 2, 18, distance))
    assert_near(table.where(parameter="b"), "coverage", 0.9)


def test_the_table_is_what_a_loop_over_fit_gives():
    drawn = []

    def noise(rng, shape):
        drawn.append(rng.standard_t(3, shape))
        return drawn[-1]

    table = simulate(*LINE, X, method="nls", noise=noise, replications=300).where(parameter="b")
    assert len(drawn) > 1
    fits = [stats.linregress(X, 1 + 2 * X + errors) for errors in np.concatenate(drawn)]
    errors = np.array([fit.slope - 2 for fit in fits])
    covered = np.abs(errors) <= stats.t.isf(0.025, 18) * np.array([fit.stderr for fit in fits])
    for name, values in {"bias": errors, "mse": errors**2, "coverage": 1.0 * covered}.items():
        assert table[name] == pytest.approx(values.mean(), rel=1e-6)
        assert table[f"{name}_se"] == pytest.approx(stats.sem(values), rel=1e-6)


@pytest.mark.parametrize(
    ("noise", "variance"),
    [(None, 1), (stats.laplace(), 2), (lambda rng, shape: rng.uniform(-3, 3, shape), 3)],
)
def test_kinds_of_noise(noise, variance):
    table = simulate(*LINE, X, method="nls", noise=noise, T=[20, 60], measures="mse")
    assert_near(table, "mse", variance * np.concatenate([VARIANCES, VARIANCES / 3]))


def test_a_response_may_depend_on_the_mean():
    table = simulate("b*x", [5], X, method="nls", response=lambda rng, mean: rng.poisson(mean))
    assert_near(table, "mse", 5 * (X**3).sum() / (X**2).sum() ** 2)


def test_sigma_scales_the_noise_and_weights_the_fit():
    sigma = 0.1 + X**2
    table = simulate("b*x", [5], X, method="nls", sigma=sigma, T=40)
    assert_near(table, "mse", 0.5 / np.square(X / sigma).sum())
    assert_same(table, simulate("b*x", [5], {"x": X, "s": sigma}, method="nls", sigma="s", T=40))


@pytest.mark.parametrize(
    "design",
    [
        stats.norm(),
        lambda rng, shape: rng.normal(size=shape),
        {"x": stats.norm()},
        lambda rng, shape: {"x": rng.normal(size=shape), "unused": np.arange(shape[-1])},
    ],
)
def test_a_random_design_is_drawn_for_each_replication(design):
    table = simulate("b*x", [1], design, T=12, method="nls", measures="mse", replications=5000)
    assert_near(table, "mse", 1 / (12 - 2))  # the mean of an inverse chi-square


@pytest.mark.parametrize(
    ("model", "design"),
    [
        ("log(z) ~ a + b*dose", {"dose": X}),
        ("a + b*dose", pd.DataFrame({"dose": X, "plate": ["p"] * 20})),
        ("a + b*x", lambda rng, shape: np.linspace(0, 2, shape[-1])),
        (lambda x, a, b: a + b * x, X.tolist()),
        (lambda x, a, b: a + b * (x - x.min()), X),
        (lambda x, a, b: a * x[0] + b * x[1], np.array([np.ones(20), X])),
    ],
)
def test_other_ways_to_say_the_same(model, design):
    options = {"method": "nls", "T": 20, "replications": 2}
    expected = simulate(*LINE, X, **options)
    found = simulate(model, LINE[1], design, **options)
    np.testing.assert_allclose(found["mse"], expected["mse"], rtol=1e-5)


def test_a_fixed_parameter_may_be_wrong():
    right = simulate("a + b*x", {"b": 2}, X, method="nls", fixed={"a": 1})
    wrong = simulate(*LINE, X, method="nls", fixed={"a": 0})
    assert right["parameter"].tolist() == wrong["parameter"].tolist() == ["b"]
    assert_near(right, "bias", 0)
    assert_near(wrong, "bias", X.sum() / (X**2).sum())


def test_outliers_move_least_squares_and_not_mm():
    options = {"method": ["nls", "mm"], "T": 100, "noise": 0.3, "replications": 100}
    table = simulate(*LINE, X, contamination={"share": 0.1, "shift": 20}, **options)
    assert_near(table.where(method="nls"), "bias", [2, 0])
    assert_near(table.where(method="mm"), "bias", 0)
    table = simulate(*LINE, X, contamination={"share": 0.1, "leverage": 30}, **options)
    assert table.where(method="nls", parameter="b")["bias"] < -1.9
    assert_near(table.where(method="mm"), "bias", 0)


def test_methods_see_the_same_data_whatever_else_is_asked():
    options = {"design": stats.uniform(0, 2), "measures": "mse", "replications": 300}
    table = simulate(*CURVE, method=["el", "nls", MOM(groups=4)], T=[30, 50], **options)
    assert table["method"].tolist()[::4] == ["el", "nls", "MOM(groups=4)"]
    np.testing.assert_array_equal(table.where(method="el")["mse"], table.where(method="nls")["mse"])
    assert_same(table.where(method="nls", T=50), simulate(*CURVE, method="nls", T=50, **options))
    other = simulate(*CURVE, method="nls", T=50, rng=1, **options)
    assert (other["mse"] != table.where(method="nls", T=50)["mse"]).all()


def test_calibrations_by_label_have_their_binomial_sizes():
    mom = MOM(groups=10, debias=False)
    table = simulate(
        "b*x", [1], X + 1, T=60, method={"exact": mom, "paper": mom}, replications=3000,
        calibration={"paper": "chi2"}, interval={"paper": "chi2"},
    )  # fmt: skip
    sizes = 2 * stats.binom.cdf([1, 2], 10, 0.5)
    assert_near(table, "size", sizes)
    assert_near(table, "coverage", 1 - sizes)


def test_groups_may_be_a_column_of_the_design():
    design = {"x": X, "plate": list("abcd") * 5}
    methods = {"named": MOM(groups="plate"), "given": MOM(groups=np.arange(20) % 4), "nls": "nls"}
    mse = simulate(*LINE, design, method=methods, measures="mse", replications=50)["mse"]
    np.testing.assert_array_equal(mse[:2], mse[2:4])
    assert (mse[:2] != mse[4:]).all()


def test_failed_fits_are_counted_and_reported():
    # Where every x is 0, nothing identifies b.
    table = simulate("b*x", [1], stats.bernoulli(0.5), T=3, method="nls", replications=2000)
    (failed,) = table["failed"]
    assert stats.binomtest(int(failed), 2000, 1 / 8).pvalue > 1e-3
    assert f"{failed} unidentified" in str(table)
    assert_near(table, "mse", (3 / 1 + 3 / 2 + 1 / 3) / 7)
    (row,) = simulate("b*x", [1], np.zeros(5), method="nls", replications=10)
    assert row["failed"] == 10
    assert np.isnan([row["mse"], row["size"], row["coverage_se"]]).all()


def test_a_start_that_is_found_gives_the_same_fits():
    options = {"method": "nls", "noise": 0.1, "replications": 20}
    found = simulate(*CURVE, X, start=None, **options)
    np.testing.assert_allclose(found["mse"], simulate(*CURVE, X, **options)["mse"], rtol=1e-4)


def study(**options):
    return simulate(
        *CURVE, stats.uniform(0, 2), T=[40, 80], method=["nls", "mom"], noise=stats.t(3),
        contamination={"share": 0.05, "shift": stats.norm(8)}, hypotheses={"b": 0.7},
        replications=600, **options,
    )  # fmt: skip


def test_threads_and_processes_repeat_exactly(capsys):
    expected = study()
    assert capsys.readouterr().err == ""
    assert_same(study(workers=3, progress=True), expected)
    assert "1,200 of 1,200" in capsys.readouterr().err
    with ThreadPoolExecutor(2) as threads:
        assert_same(study(executor=threads), expected)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        assert_same(study(executor=processes), expected)
        with pytest.raises(TypeError, match="top level of a module"):
            simulate(lambda x, b: b * x, [1], X, method="nls", executor=processes)


def test_a_cluster_repeats_exactly_and_takes_lambdas():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_same(study(executor=client.get_executor()), study())
        arguments = lambda x, b: b * x, [1], lambda rng, shape: rng.normal(size=shape)
        found = simulate(*arguments, T=9, method="nls", executor=client.get_executor())
    assert_same(found, simulate(*arguments, T=9, method="nls"))


def test_memory_does_not_grow_with_the_replications():
    tracemalloc.start()
    simulate(*LINE, stats.norm(), T=2000, method="nls", measures="mse", replications=4000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 4000 * 8 / 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"truth": {"a": 1}}, r"truth has no value for \['b'\]"),
        ({"truth": {"a": 1, "b": 1, "c": 1}}, "truth names 'c'"),
        ({"truth": {"a": 1, "b": np.inf}}, "truth is"),
        ({"model": "a + b*log(x - 1)"}, "not finite at truth"),
        ({"design": [1, np.nan, 3]}, "design has missing"),
        ({"design": 20}, "design is 20"),
        ({"design": {"x": X, "z": [1, 2]}}, r"lengths \[2, 20\]"),
        ({"design": stats.norm()}, "needs T"),
        ({"design": lambda rng, shape: rng.normal(size=shape[-1]), "T": 9}, "Draw them all"),
        ({"T": 30}, "Pass a multiple"),
        ({"T": 2.5}, "T is 2.5"),
        ({"method": MOM(groups=20)}, "needs 40 rows"),
        ({"method": ["nls", momfit.NLS()]}, "label them"),
        ({"noise": -1}, "noise is -1"),
        ({"noise": lambda rng, shape: rng.normal()}, "Draw them all"),
        ({"noise": 1, "response": print}, "Both noise and response"),
        ({"contamination": 0.1}, "Pass a mapping"),
        ({"contamination": {"share": 0.1}}, "has the keys"),
        ({"contamination": {"share": 0.1, "shift": 1, "replace": 1}}, "has the keys"),
        ({"contamination": {"share": 10, "shift": 1}}, "from 0 to 1"),
        ({"contamination": {"share": 0.01, "shift": 1}}, "no row of 20"),
        ({"contamination": {"share": 0.1, "leverage": {"z": 1}}}, "Name those to move"),
        ({"hypotheses": {"c": 1}}, "hypotheses names 'c'"),
        ({"measures": "power"}, "pass both or neither"),
        ({"measures": "rmse"}, "Choose from"),
        ({"calibration": {"el": "chi2"}}, "calibration names 'el'"),
        ({"bounds": {"b": (3, None)}}, "truth for 'b'"),
        ({"sigma": -X}, "sigma is"),
        ({"alpha": 5}, "alpha is 5"),
        ({"replications": 0}, "replications is 0"),
        ({"executor": 4}, "executor is 4"),
    ],
)
def test_bad_input(change, message):
    arguments = {"model": LINE[0], "truth": LINE[1], "design": X, "method": "nls"}
    with pytest.raises((ValueError, TypeError), match=message):
        simulate(**arguments | change)


@pytest.mark.parametrize("start", ["truth", None])
def test_truth_says_which_parameters_there_are(start):
    options = {"method": "nls", "start": start, "replications": 20}
    expected = simulate(*LINE, X, **options)["mse"]
    with_default = simulate(lambda x, a, b, c=0: a + b * x + c * x**2, [1, 2], X, **options)
    np.testing.assert_allclose(with_default["mse"], expected, rtol=1e-5)
    with_namesake = simulate(*LINE, {"x": X, "b": X}, **options)
    np.testing.assert_allclose(with_namesake["mse"], expected, rtol=1e-5)
