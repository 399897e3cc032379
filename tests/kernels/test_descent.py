import numpy as np
from scipy import optimize

from momfit._kernels.descent import quasi_newton
from momfit._status import Status


def rosenbrock(index, theta):
    """With a curvature that is only rough."""
    value = np.array([1 + optimize.rosen(point) for point in theta])
    slope = np.array([optimize.rosen_der(point) / 2 for point in theta])
    return value, slope, np.tile(100 * np.eye(3), (len(theta), 1, 1))


def test_it_finds_the_minimum_within_bounds():
    start = np.array([[0.5, 0, 0], [0, 0, 0.3], [0, 0, 0], [np.nan, 0, 0]])
    lower, upper = np.full((4, 3), -np.inf), np.full((4, 3), np.inf)
    lower[1, 2] = upper[1, 2] = 0.3
    upper[2, 1] = 0.5
    theta, value, status = quasi_newton(rosenbrock, start, lower, upper, np.linalg.pinv)
    assert status.tolist() == [Status.CONVERGED] * 3 + [Status.NOT_FINITE]
    for i in range(3):
        bounds = np.transpose([lower[i], upper[i]])
        best = optimize.minimize(
            optimize.rosen, start[i], jac=optimize.rosen_der, bounds=bounds, tol=1e-14
        )
        np.testing.assert_allclose([*theta[i], value[i]], [*best.x, 1 + best.fun], atol=1e-5)
