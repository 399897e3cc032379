"""On worker processes, which share nothing with this one."""

import concurrent.futures
import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

import momfit

MEMORY_LIMIT = 260e6  # of which the libraries alone take up to 160e6


@pytest.fixture(scope="module")
def client():
    # Dask's default hands all freed memory back at once, and the page faults double the time.
    keep_memory = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
    # On a busy machine, a restarted worker may need more than the 15 seconds that it is allowed.
    patience = {"distributed.deploy.lost-worker-timeout": "10m"}
    # A worker that is short of memory should fail the test, and not wait for ever.
    no_pause = {"distributed.worker.memory.pause": False}
    with (
        dask.config.set(keep_memory | patience | no_pause),
        LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1",
            memory_limit=MEMORY_LIMIT, dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):  # fmt: skip
        yield client


def test_fit_many_equals_the_result_in_memory(client):
    x = np.linspace(0, 5, 40)
    y = 3 * np.exp(-x) + np.random.default_rng(0).standard_t(3, (60, 40)) / 20
    for model, method in [("a*exp(b*x)", "mom"), (lambda x, a, b: a * np.exp(b * x), "mm")]:
        lazy = momfit.fit_many(model, x, da.from_array(y, (16, 40)), method=method)
        expected = momfit.fit_many(model, x, y, method=method)
        theta, cov, status = dask.compute(lazy.theta, lazy.cov, lazy.status)
        assert_array_equal(theta, expected.theta)
        assert_array_equal(cov, expected.cov)
        assert_array_equal(status, expected.status)


def test_mom_on_more_than_the_workers_hold_survives_a_restart(client):
    n, size = 25_000_000, 250_000

    def partition(block_id):
        """Sorted by x, so that it sees a sliver of the curve. Every fourth has an outlier."""
        index = block_id[1]
        x, z, y, sigma = columns = np.random.default_rng(index).random((4, size))
        x[:] = np.arange(index * size, (index + 1) * size) * (6 / n)
        sigma += 1
        y[:] = (y - 0.5) * sigma + 4 * np.exp(-0.7 * x) + z
        y[0] += 1e9 * (index % 4 == 0)
        return columns

    columns = da.map_blocks(partition, chunks=((4,), (size,) * (n // size)), meta=np.empty((0, 0)))
    data = dict(zip(["x", "z", "y", "sigma"], columns, strict=True))
    assert sum(column.nbytes for column in data.values()) > 3 * MEMORY_LIMIT

    def is_linearizing(dask_scheduler):
        tasks = dask_scheduler.tasks.values()
        return any(task.prefix.name == "merge_sums" and task.state == "memory" for task in tasks)

    def fit():
        return momfit.fit("y ~ a*exp(-b*x) + c*z", data=data, sigma="sigma", method="mom")

    before = client.nthreads()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        running = thread.submit(fit)
        while not (running.done() or client.run_on_scheduler(is_linearizing)):
            time.sleep(0.3)
        assert not running.done(), running.result()
        client.restart_workers([min(before)])
        result = running.result()

    assert len(before.keys() & client.nthreads().keys()) == 1
    assert result.nobs == n
    assert result.summary().endswith("Outliers: 25")
    errors = np.sqrt(np.diag(result.cov))
    assert (errors < 1e-3).all()
    assert (np.abs(result.theta - [4, 0.7, 1]) < 5 * errors).all()
