"""The outcome of a test, and the laws that turn a statistic into one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy from scipy import special

from momfit._typing import Floats


@dataclass(slots=True)
class Test:
    statistic: Floats
    pvalue: Floats
    df: int
    calibration: str
    smallest_pvalue: Floats | float = 0.0


type Tester = Callable[[list[int], Floats], Test]


def chi2_test(statistic: Floats, df: int) -> Test:
    return Test(statistic, special.chdtrc(df, statistic), df, "chi2")


def f_test(statistic: Floats, df: int, noise_df: Floats) -> Test:
    return Test(statistic, np.asarray(special.fdtrc(df, noise_df, statistic), float), df, "F")
