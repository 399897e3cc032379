"""Threads, forks, interrupts and memory."""

import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from curves import DECAY, GROWTH

import momfit
from momfit._parallel import spread

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def fit_one(seed):
    x, y = DECAY.draw(200, seed=seed)
    # A formula of its own, so that threads also race to fill the caches.
    r = momfit.fit(f"{DECAY.formula} + {seed % 7}", x, y, method=["mom", "nls", "mm"][seed % 3])
    return r.theta.tolist(), r.stderr


def fit_batch():
    x, y = DECAY.draw((64, 100))
    return momfit.fit_many(DECAY.formula, x, y, method="mom", start=DECAY.start, workers=2).theta


def test_concurrent_calls_equal_serial_ones():
    with ThreadPoolExecutor(8) as pool:
        concurrent = list(pool.map(fit_one, range(120)))
    assert concurrent == [fit_one(seed) for seed in range(120)]


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_threads():
    expected = fit_batch()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit_batch).get(timeout=60), expected)


@pytest.fixture
def hears_ctrl_c():
    """A process started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@posix_only
@pytest.mark.usefixtures("hears_ctrl_c")
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("method", ["nls", "mom", "mm"])
def test_ctrl_c_stops_a_batch_that_would_take_hours(method, workers):
    expected, threads = fit_batch(), threading.active_count()
    formula = " + ".join(f"a{i}*erfc(b{i}*arcsinh(x))" for i in range(40))
    x, y = GROWTH.draw((200, 20_000))
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        momfit.fit_many(formula, x, y, method=method, start=np.linspace(1, 2, 80), workers=workers)
    timer.join()
    assert threading.active_count() == threads
    np.testing.assert_array_equal(fit_batch(), expected)


@pytest.mark.parametrize("method", ["nls", "mom", "mm", "el"])
def test_an_exception_in_a_callable_on_threads_leaves_the_library_working(method):
    expected, threads, calls = fit_batch(), threading.active_count(), itertools.count()

    def fails_later(x, a, b):
        if next(calls) == 200:
            raise KeyError("mine")
        return a * np.exp(b * np.asarray(x))

    x, y = GROWTH.draw((100, 60))
    with pytest.raises(KeyError, match="mine"):
        momfit.fit_many(fails_later, x, y, method=method, start=GROWTH.start, workers=3)
    assert threading.active_count() == threads
    np.testing.assert_array_equal(fit_batch(), expected)


def test_the_first_exception_of_a_task_ends_the_work():
    done = []

    def task(index):
        done.append(index)
        if index == 5:
            raise KeyError(index)

    with pytest.raises(KeyError):
        spread(task, 10**9, 3)
    assert 5 in done


@pytest.mark.parametrize("method", ["nls", "mom", "mm"])
def test_fits_leak_no_memory(method):
    x, y = DECAY.draw(100)

    def memory_after(count):
        for _ in range(count):
            momfit.fit(DECAY.formula, x, y, method=method, start=DECAY.start).stderr  # noqa: B018
        gc.collect()
        # Python's cache of attributes keeps names by their address, so it can take long to fill.
        sys._clear_internal_caches()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = memory_after(300)
        assert memory_after(1000) - before < 8 * 1000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", ["nls", "mom", momfit.MOM(debias=False, partition="random")])
@pytest.mark.parametrize("start", [GROWTH.start, None], ids=["start", "no start"])
def test_a_long_fit_needs_under_one_and_a_half_times_its_input(method, start):
    x, y = GROWTH.draw(1_000_000)
    tracemalloc.start()
    try:
        momfit.fit(GROWTH.formula, x, y, method=method, start=start)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * (x.nbytes + y.nbytes)
    finally:
        tracemalloc.stop()


def test_importing_and_fitting_load_no_heavy_library():
    code = (
        "import sys, momfit; momfit.fit('a*x**b', [1, 2, 3], [1, 4, 9.1], method='nls').stderr;"
        "print({'scipy', 'pandas', 'matplotlib', 'sklearn', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


WITHOUT_EXTRAS = """
import inspect, pydoc, sys
sys.modules.update(dict.fromkeys(["dask", "matplotlib", "pandas", "sklearn", "xarray"]))
import momfit

print("fit_many" in pydoc.render_doc(momfit, renderer=pydoc.plaintext))
for kind in momfit.Result, momfit.BatchResult:
    methods = inspect.getmembers(kind, inspect.isfunction)
    print("plot" in {name: inspect.signature(method) for name, method in methods})
"""


def test_help_and_signatures_need_no_extra():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_EXTRAS], text=True)
    assert output.split() == ["True"] * 3


UNDER_A_CAP = """
import resource, warnings
import numpy as np
import momfit

x = np.linspace(1, 2, 300)
with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + 500_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
warnings.simplefilter("ignore", momfit.FitWarning)

for model, k in [
    ("a*x" + "+x" * 10**7, 1),
    ("(" * 9000 + "a*x" + ")" * 9000, 1),
    ("-" * 9000 + "a*x", 1),
    ("a*x" + "**x" * 6000, 1),
    ("+".join(f"a{i}*x" for i in range(201)), 201),
    ("+".join(f"a{i}*x" for i in range(2000)), 2000),
    ("a*x + " + "9" * 10_000, 1),
    ("a*x + `" + "q" * 10_000, 1),
    ("f" * 10_000 + "(a*x)", 1),
    ("a*x + 9**9**9**9", 1),
    ("sin(" * 99 + "a*x" + ")" * 99, 1),
    ("a*x" + "+x" * 990, 1),
    ("+".join(f"a{i}*cos({i}*3*x)" for i in range(200)), 200),
]:
    try:
        momfit.fit(model, x, x, method="nls", start=np.ones(k))
        print("fitted")
    except (ValueError, momfit.FitError) as error:
        print("refused" if len(str(error)) < 400 else error)
"""


@pytest.mark.skipif(
    sys.platform != "linux" or "libasan" in os.environ.get("LD_PRELOAD", ""),
    reason="needs a cap on the address space",
)
def test_formulas_past_the_limits_are_refused_and_those_at_them_fit_under_a_cap():
    output = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP], text=True)
    assert output.split() == ["refused"] * 10 + ["fitted"] * 3


LONG = "q" * 10**6


@pytest.mark.parametrize(
    "huge",
    [LONG, [LONG] * 1000, {LONG: 1.0}, {"a": LONG}, dict.fromkeys(map(str, range(10**4)), 1.0)],
    ids=["text", "list", "key", "value", "mapping"],
)
@pytest.mark.parametrize(
    "name", ["model", "x", "y", "method", "start", "bounds", "fixed", "sigma", "rng", "workers"]
)
def test_a_huge_argument_gets_a_short_message(name, huge):
    x, y = GROWTH.draw(50)
    arguments = {"model": GROWTH.formula, "x": x, "y": y, "method": "mom"}
    with pytest.raises((ValueError, TypeError)) as error:
        momfit.fit(**arguments | {name: huge})
    assert len(str(error.value)) < 500
