"""How often MOM's default 5% tests reject the truth. Prints the tables of docs/mom.md."""

import numpy as np

import momfit

REPLICATIONS = 4000
# Each has a signal of about 4, and the noise has a scale of 1.
MODELS = {
    "one rate": (lambda x, a: np.exp(a * x), (0.8,), (0, 2)),
    "growth": (lambda x, a, b: a * np.exp(b * x), (1, 0.8), (0, 2)),
    "Michaelis-Menten": (lambda x, v, k: v * x / (k + x), (4, 1), (0.1, 8)),
    "decay": (lambda x, a, b, c: a * np.exp(-b * x) + c, (4, 0.7, 1), (0, 6)),
    "peak": (
        lambda x, a, m, s, c: a * np.exp(-0.5 * ((x - m) / s) ** 2) + c,
        (4, 5, 1.2, 1),
        (0, 10),
    ),
    "logistic": (
        lambda x, a, b, m, s: a + (b - a) / (1 + np.exp((m - x) / s)),
        (1, 5, 5, 1),
        (0, 10),
    ),
}
NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "t(2)": lambda rng, shape: rng.standard_t(2, shape),
}
SKEWED = {
    "0.5% shifted by +10": lambda rng, shape: (
        rng.normal(size=shape) + 10 * (rng.random(shape) < 0.005)
    ),
    "2% shifted by +10": lambda rng, shape: (
        rng.normal(size=shape) + 10 * (rng.random(shape) < 0.02)
    ),
    "exponential, centred": lambda rng, shape: rng.exponential(size=shape) - 1,
}


def rates(model, rows, noise, method="mom"):
    """The largest rate among the single parameters, and that of the joint test, in per cent."""
    function, truth, span = MODELS[model]
    rng = np.random.default_rng(rows)
    shape = REPLICATIONS // 4, rows
    rejections = []
    for _ in range(4):
        x = rng.uniform(*span, shape)
        y = function(x, *truth) + noise(rng, shape)
        fits = momfit.fit_many(function, x, y, method=method, start=1.15 * np.array(truth))
        null = dict(zip(fits.names, truth, strict=True))
        tests = [*({name: value} for name, value in null.items()), null]
        rejections.append(np.array([fits.test(t).pvalue[fits.converged] <= 0.05 for t in tests]))
    shares = 100 * np.hstack(rejections).mean(axis=1)
    return f"{shares[:-1].max():.1f}" + (f" / {shares[-1]:.1f}" if len(truth) > 1 else "")


def show(header, rows):
    print("", *(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header)]), sep="\n")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    sizes = 100, 160, 180, 500, 1000, 10_000
    show(
        ["model", "errors", *(f"T = {rows:,}" for rows in sizes)],
        (
            [model, name, *(rates(model, rows, noise) for rows in sizes)]
            for model in MODELS
            for name, noise in NOISES.items()
        ),
    )
    cases = [(name, noise, "mom") for name, noise in SKEWED.items()]
    cases += [("normal, three times as large", lambda rng, shape: rng.normal(0, 3, shape), "mom")]
    cases += [(f"{n}, `debias=False`", f, momfit.MOM(debias=False)) for n, f in NOISES.items()]
    show(
        ["errors", "T = 100", "T = 1,000"],
        (
            [name, *(rates("decay", rows, noise, method) for rows in (100, 1000))]
            for name, noise, method in cases
        ),
    )
