"""MOM on a Parquet data set several times the memory of a local cluster, with a worker restarted.

The rows are sorted by x, the noise is t(3), and about 20 rows hold 1e9.
Run: python benchmarks/studies/cluster.py [ROWS]. Its temporary files take 16 bytes a row.
"""

import resource
import sys
import tempfile
import threading
import time

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import momfit

TRUTH = {"a": 4.0, "b": 0.7, "c": 1.0}
ROWS_PER_FILE = 1_000_000
MEMORY_LIMIT = 500e6


def write(folder: str, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    for first in range(0, n_rows, ROWS_PER_FILE):
        x = np.arange(first, min(first + ROWS_PER_FILE, n_rows)) * (6 / n_rows)
        y = TRUTH["a"] * np.exp(-TRUTH["b"] * x) + TRUTH["c"] + rng.standard_t(3, len(x))
        y[rng.integers(len(x), size=rng.poisson(20 * len(x) / n_rows))] = 1e9
        path = f"{folder}/{first:012}.parquet"
        pd.DataFrame({"x": x, "y": y}).to_parquet(path, compression=None, use_dictionary=False)


def main() -> None:
    n_rows = int(float(sys.argv[1])) if len(sys.argv) > 1 else 150_000_000
    # By default the cluster gives up a restarted worker that is not back within 15 seconds.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"})
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", memory_limit=MEMORY_LIMIT,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as folder, cluster, Client(cluster) as client:
        write(folder, n_rows)
        before = client.nthreads()
        restart = threading.Timer(n_rows / 1e7, client.restart_workers, [[min(before)]])
        restart.start()
        began = time.perf_counter()
        result = momfit.fit("y ~ a*exp(-b*x) + c", data=dd.read_parquet(folder), method="mom")
        seconds = time.perf_counter() - began
        n_restarted = len(before.keys() - client.nthreads().keys())
        restart.cancel()
        restart.join()
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

    print(result.summary(), end="\n\n")
    print(f"{16 * n_rows / 1e9:.1f} GB on 2 workers of {MEMORY_LIMIT / 1e9} GB in {seconds:.0f} s")
    print(f"Workers restarted on the way: {n_restarted}")
    print(f"Peak memory of a worker, on Linux: {max(peaks.values()) / 1e3:.0f} MB")
    for name, value in TRUTH.items():
        distance = (result.params[name] - value) / result.stderr[name]
        print(f"{name} is {distance:+.1f} standard errors from the truth")


if __name__ == "__main__":
    main()
