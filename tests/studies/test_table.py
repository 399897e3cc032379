import json
import pickle

import numpy as np
import pytest

from momfit._studies.table import StudyTable, cell

ROWS = [
    {"method": "<b>$a$", "T": 10, "mse": 0.123456, "mse_se": 0.0123},
    {"method": "nls", "T": 10, "mse": 2.5, "mse_se": 0.5},
    {"method": "nls", "T": 20, "mse": 1.5, "mse_se": 0.25},
]


@pytest.fixture
def table():
    return StudyTable(ROWS, "A <title>", ["a & b"])


def test_rows_and_columns(table):
    assert list(table) == ROWS == list(pickle.loads(pickle.dumps(table)))
    assert table.to_frame().to_dict("records") == ROWS
    assert json.loads(json.dumps(table.to_dict()))["T"] == [10, 10, 20]
    assert (len(table), table.columns) == (3, tuple(ROWS[0]))
    assert list(table.where(method="nls", T=20)) == ROWS[2:]


def test_a_column_is_a_copy(table):
    table["mse"][:] = 0
    assert table["mse"][1] == 2.5


def test_mistakes_name_what_there_is(table):
    with pytest.raises(KeyError, match="only method, T, mse"):
        table["MSE"]
    with pytest.raises(ValueError, match=r"T holds \[10, 20\]"):
        table.where(T=30)


def test_text_stays_text(table):
    assert "<b>$a$  10  0.123 (0.012)" in str(table)
    assert str(table).endswith("a & b")
    page = table._repr_html_()
    assert "<b>" not in page
    assert "<title>" not in page
    assert "&lt;b&gt;<span>$</span>a<span>$</span>" in page


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1234.567, 23.4, "1235 (23)"),
        (1.23456e-12, 3.21e-14, "1.23e-12 (3.2e-14)"),
        (1.0, 0.0, "1"),
        (np.nan, np.nan, "-"),
        (np.inf, np.nan, "inf"),
    ],
)
def test_digits_follow_the_error(value, error, text):
    assert cell(value, error) == text
