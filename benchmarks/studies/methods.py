"""How NLS, MOM, MM and SciPy's robust losses compare. Prints the tables of docs/methods.md.

Each figure is a mean squared error of the curve, over that of least squares on the good rows alone,
with the worst 1% of the replications left out of both. A fit that fails counts among the worst.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import optimize

import momfit
from momfit.paper._examples import EXAMPLES

REPLICATIONS = 2000
SCIPY_REPLICATIONS = 200  # each of its fits takes milliseconds
SCIPY_LOSSES = "soft_l1", "cauchy"


@dataclass(frozen=True)
class Model:
    function: object
    truth: tuple
    span: tuple

    def __call__(self, x):
        return self.function(x, *self.truth)


def hill(x, low, high, middle, slope):
    return low + (high - low) / (1 + 10 ** (slope * (middle - x)))


def gompertz(x, low, high, middle, rate):
    return low + (high - low) * np.exp(-np.exp(rate * (middle - x)))


def lorentzian(x, height, centre, width, base):
    return base + height / (1 + ((x - centre) / width) ** 2)


def gaussian(x, height, centre, width, base):
    return base + height * np.exp(-0.5 * ((x - centre) / width) ** 2)


def stretched(x, size, time, shape):
    return size * np.exp(-((x / time) ** shape))


# The noise has a standard deviation of 1, unless the case says otherwise.
SATURATION = Model(lambda x, top, half: top * x / (half + x), (30, 2), (0.2, 10))
POWER = Model(lambda x, a, b, c: a * x**b + c, (3, 1.4, 5), (0.2, 5))
PEAK = Model(lorentzian, (25, 4, 1.5, 4), (0, 10))
CURVES = SATURATION, POWER, PEAK
DOSES = Model(hill, (2, 22, -6.5, 1), (-9, -4)), Model(gompertz, (2, 27, 3, 0.8), (0, 9))
COUNTED_PEAKS = (
    Model(lorentzian, (300, 4, 0.6, 5), (0, 10)),
    Model(gaussian, (150, 6, 0.7, 1), (0, 10)),
)
NARROW_PEAK = Model(gaussian, (200, 1, 0.15, 2), (0, 10))
FAINT_PEAK = Model(gaussian, (4, 5, 1.2, 1), (0, 10))
BARE_PEAK = Model(lambda x, *theta: gaussian(x, *theta, 0), (20, 5, 0.3), (0, 10))
DECAYS = (
    Model(stretched, (400, 1, 0.9), (0.05, 15)),
    Model(lambda x, size, half: size * 2 ** (-x / half), (80, 1), (0, 20)),
)


def normal(rng, model, x):
    return x, model(x) + rng.normal(size=x.shape), np.zeros(x.shape, bool)


def chosen(rng, shape, share):
    return rng.random(shape).argsort(axis=1) < round(share * shape[1])


def shifted(share, distance=10):
    def draw(rng, model, x):
        is_bad = chosen(rng, x.shape, share)
        return x, normal(rng, model, x)[1] + distance * is_bad, is_bad

    return draw


def leverage(rng, model, x):
    """A tenth of the rows lie 20% to 50% beyond the range of x, and 15 below the curve."""
    is_bad = chosen(rng, x.shape, 0.1)
    x = np.where(is_bad, model.span[1] * rng.uniform(1.2, 1.5, x.shape), x)
    return x, normal(rng, model, x)[1] - 15 * is_bad, is_bad


def counts(rng, model, x):
    return x, rng.poisson(model(x)).astype(float), np.zeros(x.shape, bool)


def proportional(rng, model, x):
    return x, model(x) * rng.normal(1, 0.1, x.shape), np.zeros(x.shape, bool)


def overdispersed(rng, model, x):
    """Counts whose means are off by 14% besides."""
    y = rng.poisson(model(x) * rng.gamma(50, 1 / 50, x.shape))
    return x, y.astype(float), np.zeros(x.shape, bool)


def heavy_tails(rng, model, x):
    return x, model(x) + rng.standard_t(2, x.shape), np.zeros(x.shape, bool)


def replaced(share, outlier):
    def draw(rng, model, x):
        is_bad = chosen(rng, x.shape, share)
        return x, np.where(is_bad, outlier(rng, x.shape), normal(rng, model, x)[1]), is_bad

    return draw


def grid(rows, replicates=1):
    def design(rng, model):
        x = np.repeat(np.linspace(*model.span, rows // replicates), replicates)
        return np.tile(x, (REPLICATIONS, 1))

    return design


def paper_settings():
    """The three examples of the paper, each with its three kinds of outlier."""
    for function, example in zip(
        (lambda x, t: t**x, lambda x, t: x**t, lambda x, t: np.exp(t * x)),
        EXAMPLES,
        strict=True,
    ):

        def design(rng, model, law=example.design):
            return law(rng, (REPLICATIONS, 1000)).astype(float)

        for percent, law in example.outliers:
            yield Model(function, (example.theta,), ()), design, replaced(percent / 100, law)


def settings(models, design, draw):
    return [(model, design, draw) for model in models]


CASES = {
    "T = 100, clean": settings(CURVES, grid(100), normal),
    "T = 100, 10% shifted by 10 sd": settings(CURVES, grid(100), shifted(0.1)),
    "T = 100, 10% bad leverage points": settings(CURVES, grid(100), leverage),
    "T = 100, 30% shifted by 10 sd": settings(CURVES, grid(100), shifted(0.3)),
    "8 doses x 3, clean": settings(DOSES, grid(24, 3), normal),
    "8 doses x 3, 2 rows shifted": settings(DOSES, grid(24, 3), shifted(0.1)),
    "Poisson peaks": settings(COUNTED_PEAKS, grid(100), counts),
    "decay counts that run to zero": settings(DECAYS, grid(100), counts),
    "10% proportional noise": settings(CURVES, grid(100), proportional),
    "the paper's nine settings, T = 1,000": list(paper_settings()),
    "T = 100, t(2) errors": settings(CURVES, grid(100), heavy_tails),
    "T = 100, 20% shifted by 4 sd": settings(CURVES, grid(100), shifted(0.2, 4)),
    "T = 100, 45% shifted by 10 sd": settings(CURVES, grid(100), shifted(0.45)),
    "T = 12, 2 rows shifted": settings(CURVES, grid(12), shifted(1 / 6)),
}


def trimmed_error(model, x, theta):
    with np.errstate(all="ignore"):
        errors = np.mean((model.function(x, *theta.T[:, :, None]) - model(x)) ** 2, axis=1)
    return np.sort(np.nan_to_num(errors, nan=np.inf))[: int(0.99 * len(errors))].mean()


def scipy_fit(model, x, y, start, loss):
    with np.errstate(all="ignore"):
        return optimize.least_squares(lambda t: model.function(x, *t) - y, start, loss=loss).x


def compare(model, design, draw):
    """The ratio of each method, and NaN for MOM where the rows are too few."""
    rng = np.random.default_rng(1)
    intended = design(rng, model)
    x, y, is_bad = draw(rng, model, intended)
    start = 1.1 * np.array(model.truth)

    def estimates(method, y=y):
        return momfit.fit_many(model.function, x, y, method=method, start=start).theta

    oracle = estimates("nls", np.where(is_bad, np.nan, y))

    def ratio(theta):
        points = intended[: len(theta)]
        best = trimmed_error(model, points, oracle[: len(theta)])
        return trimmed_error(model, points, theta) / best

    has_groups = y.shape[1] >= 3 * (2 * len(start) + 1)
    ratios = [ratio(estimates("nls")), ratio(estimates("mom")) if has_groups else np.nan]
    ratios.append(ratio(estimates("mm")))
    for loss in SCIPY_LOSSES:
        fits = [scipy_fit(model, x[i], y[i], start, loss) for i in range(SCIPY_REPLICATIONS)]
        ratios.append(ratio(np.array(fits)))
    return ratios


def reliability(model, design, draw):
    """The coverage of MM's 95% intervals, and the share of rows flagged in 500 of the series."""
    rng = np.random.default_rng(2)
    x, y, _ = draw(rng, model, design(rng, model))
    start = 1.1 * np.array(model.truth)
    result = momfit.fit_many(model.function, x, y, method="mm", start=start)
    intervals = zip(result.conf_int().values(), model.truth, strict=True)
    coverage = [np.mean((low <= true) & (true <= high)) for (low, high), true in intervals]
    with warnings.catch_warnings(action="ignore", category=momfit.FitWarning):
        flags = [
            momfit.fit(model.function, x[i], y[i], method="mm", start=start).outliers
            for i in np.flatnonzero(result.converged[:500])
        ]
    return coverage, np.mean(flags)


def narrow_peaks(rows, height, width, share):
    """The shares of wrong fits, and of those that the good rows' own curve would have beaten.

    There is no start. The outliers lie 8 to 40 sd to either side, and `width` is in rows.
    """
    rng, x = np.random.default_rng(3), np.linspace(0, 10, rows)
    truth = np.tile([height, 0, width * 10 / rows, 3], (REPLICATIONS, 1))
    truth[:, 1] = rng.uniform(2, 8, REPLICATIONS)
    mean = gaussian(x, *truth.T[:, :, None])
    is_bad = chosen(rng, mean.shape, share)
    shifts = rng.choice([-1, 1], mean.shape) * rng.uniform(8, 40, mean.shape)
    y = mean + rng.normal(size=mean.shape) + is_bad * shifts
    mm = momfit.fit_many(gaussian, x, y, method="mm").predict(x)
    oracle = momfit.fit_many(gaussian, x, np.where(is_bad, np.nan, y), method="nls", start=truth)
    curves = np.stack([mm, oracle.predict(x)])
    errors = np.sum(((curves - mean) * ~is_bad) ** 2, axis=2)
    losses = np.minimum((curves - y) ** 2, 2.7**2).sum(axis=2)
    is_wrong = ~(errors[0] < 40 + 2 * errors[1]) & oracle.converged
    return is_wrong.mean(), np.mean(is_wrong & ~(losses[0] < losses[1]))


def shown(ratio):
    if np.isnan(ratio):
        return "too few rows"
    return "fails" if ratio > 1e5 else f"{ratio:.2f}" if ratio < 10 else f"{ratio:,.0f}"


def print_precision():
    print(f"| case | NLS | MOM | MM | {' | '.join(SCIPY_LOSSES)} |\n|{' --- |' * 6}")
    for name, group in CASES.items():
        worst = np.max([compare(*setting) for setting in group], axis=0)
        print(f"| {name} | {' | '.join(map(shown, worst))} |", flush=True)


def print_coverage():
    print(f"| clean data | coverage | rows flagged |\n|{' --- |' * 3}")
    for name, group in {
        "T = 100": CASES["T = 100, clean"],
        "T = 24": settings(CURVES, grid(24), normal) + CASES["8 doses x 3, clean"],
        "Poisson counts, T = 100": CASES["Poisson peaks"] + CASES["decay counts that run to zero"],
        "Poisson counts, T = 24": settings((COUNTED_PEAKS[0], DECAYS[1]), grid(24), counts),
        "a Poisson peak of eight rows, T = 100": settings([NARROW_PEAK], grid(100), counts),
        "a Poisson peak of four rows, T = 24": settings([BARE_PEAK], grid(24), counts),
        "a peak of 4 counts on 1, T = 100": settings([FAINT_PEAK], grid(100), counts),
        "a peak of 4 counts on 1, T = 1,000": settings([FAINT_PEAK], grid(1000), counts),
        "overdispersed counts, T = 100": settings(DECAYS, grid(100), overdispersed),
        "10% proportional noise, T = 100": CASES["10% proportional noise"],
        "10% proportional noise, T = 24": settings(CURVES, grid(24), proportional),
    }.items():
        coverages, flagged = zip(*(reliability(*setting) for setting in group), strict=True)
        coverage = np.concatenate(coverages)
        print(f"| {name} | {coverage.min():.1%} to {coverage.max():.1%} | {max(flagged):.2%} |")


def print_peaks():
    print(f"| rows | height | width | outliers | wrong | missed |\n|{' --- |' * 6}")
    for case in (100, 20, 1.5, 0.1), (100, 100, 1.5, 0.1), (100, 30, 3, 0.2), (300, 30, 2, 0.1):
        wrong, missed = narrow_peaks(*case)
        print("| {} | {} | {} | {:.0%} |".format(*case), f"{wrong:.1%} | {missed:.1%} |")


if __name__ == "__main__":
    print_precision()
    print_coverage()
    print_peaks()
