"""How often tests at the 5% level reject a true hypothesis: the tables of docs/inference.md.

Usage: python benchmarks/studies/inference_levels.py [el | losses | events | instruments] [runs]
"""

import sys

import numpy as np

import momfit

# A formula, its true parameters, the range of x, and the curve.
MODELS = [
    ("exp(b*x)", [0.5], (-1, 0), lambda x: np.exp(0.5 * x)),
    ("a*exp(b*x)", [2, 0.5], (0, 3), lambda x: 2 * np.exp(0.5 * x)),
    ("a*exp(-b*x) + c", [4, 0.7, 1], (0, 5), lambda x: 4 * np.exp(-0.7 * x) + 1),
    ("a*exp(-(x-m)**2/(2*s**2)) + c", [4, 0, 1, 1], (-4, 4), lambda x: 4 * np.exp(-x * x / 2) + 1),
]
LOGISTIC = ("1/(1 + exp(-a - b*x))", [-2, 1], (0, 5), lambda x: 1 / (1 + np.exp(2 - x)))
RARE = [
    ("poisson", "exp(a + b*x)", [-2.5, 1], (0, 2), lambda x: np.exp(x - 2.5)),
    ("poisson", "exp(a + b*x)", [-3.5, 1], (0, 2), lambda x: np.exp(x - 3.5)),
    ("poisson", "a*exp(-b*x) + c", [0.4, 0.7, 0.1], (0, 5), lambda x: 0.4 * np.exp(-0.7 * x) + 0.1),
    ("binomial", LOGISTIC[0], [-4, 0.6], (0, 5), lambda x: 1 / (1 + np.exp(4 - 0.6 * x))),
    ("binomial", LOGISTIC[0], [-7, 3], (0, 5), lambda x: 1 / (1 + np.exp(7 - 3 * x))),
]
NOISES = {
    "normal": lambda rng, mean: mean + rng.normal(size=mean.shape),
    "t(2)": lambda rng, mean: mean + rng.standard_t(2, mean.shape),
    "poisson": lambda rng, mean: rng.poisson(mean),
    "binomial": lambda rng, mean: rng.binomial(1, mean),
}


def draw(model, noise, replications, length):
    rng = np.random.default_rng(length)
    x = rng.uniform(*model[2], (replications, length))
    return x, NOISES[noise](rng, model[3](x))


def rate(result, test):
    return 100 * np.mean(test.pvalue[result.converged] <= 0.05)


def levels(result, truth, calibration=None):
    """The worst level of a test of one parameter, and that of the test of all."""
    null = dict(zip(result.names, truth, strict=True))
    singles = [result.test({name: null[name]}, calibration=calibration) for name in null]
    joint = result.test(null, calibration=calibration)
    return f"{max(rate(result, test) for test in singles):.1f} / {rate(result, joint):.1f}"


def coverage(result, truth, kind):
    """Of the worst parameter's 95% interval."""
    low, high = np.transpose([*result.conf_int(kind=kind).values()], (1, 2, 0))
    return f"{100 * ((low <= truth) & (truth <= high))[result.converged].mean(axis=0).min():.1f}"


def cell(model, noise, method, replications, length):
    data = draw(model, noise, replications, length)
    result = momfit.fit_many(model[0], *data, method=method, start=model[1])
    failed = 100 * np.mean(~result.converged)
    return levels(result, model[1]) + f" ({failed:.0f}% fail)" * int(failed >= 1)


def el(replications):
    for model in MODELS:
        for noise in ("normal", "t(2)"):
            cells = []
            for length in (100, 1000, 10_000):
                data = draw(model, noise, replications // (2 if length > 1000 else 1), length)
                result = momfit.fit_many(model[0], *data, method="el", start=model[1])
                calibrations = ["chi2", None] if length == 100 else [None]
                cells += [levels(result, model[1], name) for name in calibrations]
            yield len(model[1]), noise, *cells


def losses(replications):
    continuous = [(loss, noise) for loss in ("huber", "absolute") for noise in ("normal", "t(2)")]
    for loss, noise in [*continuous, ("poisson", "poisson"), ("binomial", "binomial")]:
        model = LOGISTIC if loss == "binomial" else MODELS[2]
        methods = momfit.ERM(loss), momfit.MOM(loss=loss)
        cells = [cell(model, noise, m, replications, n) for m in methods for n in (100, 1000)]
        yield loss, noise, *cells


def events(replications):
    for loss, *model in RARE:
        mean = model[3](np.linspace(*model[2], 1000)).mean()
        method = momfit.MOM(loss=loss)
        cells = [cell(model, loss, method, replications, length) for length in (100, 500)]
        yield loss, f"`{model[0]}`", f"{mean:.2f}", *cells


def instruments(replications):
    for method in (momfit.EL, momfit.GMM):
        for length in (100, 1000):
            z, u = np.random.default_rng(length).normal(size=(2, replications, length))
            x = z + 0.5 * u
            result = momfit.fit_many(
                "y ~ a*exp(b*x)",
                data={"x": x, "y": 2 * np.exp(0.5 * x) + u, "z": z},
                method=method(["1", "z", "z**2", "z**3"]),
                start=[2, 0.5],
            )
            extra = f"{rate(result, result.overidentification):.1f}"
            covered = [coverage(result, [2, 0.5], kind) for kind in (None, "wald")]
            yield method.__name__, f"{length:,}", levels(result, [2, 0.5]), extra, *covered


if __name__ == "__main__":
    studies = {study.__name__: study for study in (el, losses, events, instruments)}
    for name in sys.argv[1:2] or studies:
        for row in studies[name](int(sys.argv[2]) if len(sys.argv) > 2 else 2000):
            print("|", " | ".join(map(str, row)), "|", flush=True)
