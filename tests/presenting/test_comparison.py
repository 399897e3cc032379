import numpy as np
import pytest
from numpy.testing import assert_allclose

import momfit

MODEL = "y ~ a*exp(b*x)"


def test_one_table_and_one_figure(decay):
    comparison = momfit.compare(MODEL, data=decay)
    assert list(comparison) == ["nls", "mom", "mm"]
    expected = [momfit.fit(MODEL, data=decay, method=name).params["a"] for name in comparison]
    line = next(line for line in repr(comparison).splitlines() if line.startswith("a "))
    assert_allclose(list(map(float, line.split()[1::2])), expected, rtol=1e-4)
    assert_allclose(comparison.to_frame().query("parameter == 'a'").estimate, expected)
    (ax,) = comparison.plot().axes
    assert_allclose([line.get_ydata()[0] for line in ax.lines[:3]], expected)


def test_a_method_that_cannot_run_leaves_the_others(decay):
    comparison = momfit.compare(MODEL, decay["x"][10:20], decay["y"][10:20])
    assert list(comparison) == ["nls", "mm"]
    assert "mom did not run. Too few rows" in comparison.summary()


def test_bad_input_is_an_error(decay):
    with pytest.raises(ValueError, match="not a parameter"):
        momfit.compare(MODEL, data=decay, start={"c": 1})
    with pytest.raises(ValueError, match="Pass one or more"):
        momfit.compare(MODEL, data=decay, methods=[])


def test_options_tell_methods_of_one_kind_apart(decay):
    comparison = momfit.compare(MODEL, data=decay, methods=[momfit.MOM(5), momfit.MOM(7), "el"])
    assert list(comparison) == ["MOM(groups=5)", "MOM(groups=7)", "el"]


def test_a_warning_comes_once_and_names_its_methods(decay):
    with pytest.warns(momfit.FitWarning, match="^nls, mom, mm: .*bound of 'b'") as caught:
        momfit.compare(MODEL, data=decay, bounds={"b": (-0.7, 0)})
    assert len(caught) == 1


def test_several_variables_and_methods_that_drop_other_rows(decay):
    labels = np.where(np.arange(60) < 10, np.nan, np.arange(60) % 5)
    data = decay | {"z": np.cos(decay["x"] * 9)}
    methods = ["nls", momfit.MOM(labels)]
    comparison = momfit.compare(f"{MODEL} + c*z", data=data, methods=methods)
    assert "fitted y" in comparison.plot().axes[0].get_xlabel()
