import numpy as np
import pandas as pd
import pytest

from momfit._inputs.files import read_table

CLEAN = "x,y\n1,2.5\n2,\n3,-0.001\n"


def x_and_y(names):
    return ["x", "y"]


@pytest.fixture
def read(tmp_path):
    def read(content, needed=x_and_y, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, needed=needed, **options)

    return read


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        *((CLEAN.replace(",", separator), {}) for separator in [";", "\t", "|", " , "]),
        *(
            (CLEAN.replace("\n", end), {})
            for end in ["\r\n", "\r", "\n\n", "\n,\n", "\n  \n", ",\n"]
        ),
        ("\ufeff" + CLEAN, {}),
        ("\n,\n" + CLEAN.rstrip(), {}),
        (CLEAN.replace("2,\n", "2,NA\n").replace("-", "\N{MINUS SIGN}"), {}),
        (CLEAN.replace("2,\n", "2\n"), {}),
        ('"a,b,c,d";"x";"y"\n"p\nq";"1";"2.5"\n;2;NaN\n;3;-1E-3', {}),
        ("x\tnote\tnote\ty\n1\t\t\t2.5\n2\ta\tb\t\n3\t\t\t-.001", {"separator": r"\t"}),
        ("  x   y\n  1 2.5\n 2 NA\n3 -0.001\n", {"separator": " "}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        ('x,y\n1,"2,5"\n2,\n3,"-0,001"', {"decimal": ","}),
        ('A 5" title\n\n' + CLEAN, {"skip_rows": 1}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_every_form_gives_the_clean_result(read, content, options):
    np.testing.assert_equal(read(content, **options), {"x": [1, 2, 3], "y": [2.5, np.nan, -0.001]})


def test_floats_round_trip(read):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=500) * 10.0 ** rng.integers(-320, 300, 500)).tolist()
    assert read(f"x,y\n1,{1.25e-20:.22f}")["y"] == 1.25e-20
    assert read("x,y\n" + "".join(f"1,{value!r}\n" for value in values))["y"].tolist() == values


def test_labels_stay_text(read):
    columns = read("x,y,id\n1,1,NA\n1,1,007\n1,1,7\n1,1,\n", labels=["id"])
    np.testing.assert_equal(columns["id"].tolist(), ["NA", "007", "7", np.nan])
    for labels in (["007", "7"], ["1.0", "1.00"], ["True", "true"]):
        rows = "".join(f"1,1,{label}\n" for label in labels)
        assert read("x,y,id\n" + rows, labels=["id"])["id"].tolist() == labels


@pytest.mark.parametrize("last_row", ["", ",,,\n"])
def test_a_blank_row_changes_no_column(read, last_row):
    """It makes the reader look at each cell, which a plain file is spared."""
    rows = "x,y,id,note\n1,NaN,10,é\n+2,.5,9 ,\n12345678901234567,1e-320,\n4, 0.1 ,9,b\n"
    columns = read(rows + last_row, labels=["id"])
    np.testing.assert_equal(columns["x"], [1, 2, 12345678901234567.0, 4])
    np.testing.assert_equal(columns["y"], [np.nan, 0.5, 1e-320, 0.1])
    np.testing.assert_equal(columns["id"].tolist(), [10, 9, np.nan, 9])


@pytest.mark.parametrize(
    ("row", "message"),
    [("1,2,5", " has 3 cells"), ("1,True", ", column 'y'"), ("1,n.d.", ", column 'y'")],
)
def test_a_fault_far_down_has_its_line(read, row, message):
    above = 2**18  # where pandas starts its second chunk
    with pytest.raises(ValueError, match=f"line {above + 2}{message}"):
        read("x,y\n" + "1,2\n" * above + row)


def test_an_observation_may_be_called_total(read):
    assert read("id,x,y\na,1,2\nb,2,2\nTotal,7,1\n")["y"].tolist() == [2, 2, 1]


def test_the_caller_chooses_from_the_header(read):
    assert list(read("a, b,c\ntext,1,2\n", needed=lambda names: names[1:])) == ["b", "c"]

    def refuse(names):
        raise ValueError("The formula has no variable.")

    with pytest.raises(ValueError, match=r"no variable.*\['Title', ''\].*--skip-rows"):
        read("Title,\n" + CLEAN, needed=refuse)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("x;y\n1;2,5\n", {}, "line 2, column 'y': '2,5' has a decimal comma. Pass --decimal ','"),
        ("x;y\n1;1,234\n", {}, "ambiguous.*--decimal ','"),
        ("x;y\n1;1.234\n", {"decimal": ","}, r"ambiguous.*--decimal '\.'"),
        ("x;y\n1;1.234,5\n", {"decimal": ","}, "thousands"),
        ("x;y\n1;1,234,567\n", {"decimal": ","}, "thousands"),
        ("x;y\n1;1 234\n", {}, "thousands"),
        ("x,y\n1,2,5\n2,3,5\n", {}, "line 2 has 3 cells.*has 2.*--decimal"),
        ("\nx,y\n1,2\n\n2,3,5\n", {}, "line 5 has 3 cells.*line 2"),
        ("Title\n" + CLEAN, {}, "--skip-rows"),
        ("Title,\n" + CLEAN, {}, "no column 'x'.*--skip-rows"),
        ("x y\n1 2\n", {}, "no column 'x'.*--sep"),
        ("x y z\n1 2 3\n4 6\n", {"separator": " "}, "line 3 has too few cells"),
        ("X,y\n1,2\n", {}, "Did you mean 'X'"),
        ("x,y,y\n1,2,3\n", {}, "2 columns named 'y'"),
        ('\nx,y,z\n1,2,"a\nb"\n\n2,<0.1,\n', {}, "line 6, column 'y': '<0.1' is not"),
        *((f"x,y\n1,{cell}\n", {}, "not a finite") for cell in ["1_2", "inf", "1e999", "5%"]),
        ("x,y\n1,True\n", {}, "not a finite"),
        ("x,y\n1,2\x005\n", {}, "null characters"),
        ("x,y\n2024-01-02,1\n", {}, "date.*elapsed"),
        ('x,y\n1,"2\n', {}, "never closed"),
        ("x,y,µ\n1,2,3\n".encode("cp1252"), {}, "--encoding"),
        (CLEAN.encode("utf-16-le"), {}, "--encoding"),
        ("id,x,y\na,1,2\nb,2,2\nTotal,3,4\n", {}, "line 4 holds totals"),
        ("", {}, "is empty"),
        ("x,y\n", {}, "no rows"),
        (CLEAN, {"encoding": "klingon"}, "--encoding 'klingon'"),
        (CLEAN, {"separator": ";;"}, "--sep must"),
        (CLEAN, {"decimal": "1"}, "--decimal must"),
        (CLEAN, {"skip_rows": -1}, "--skip-rows must"),
        (CLEAN, {"skip_rows": 9}, "empty after --skip-rows 9"),
    ],
)
def test_errors_are_one_line_with_the_remedy(read, content, options, message):
    with pytest.raises(ValueError, match=rf"data\.csv: .*{message}") as caught:
        read(content, **options)
    assert "\n" not in str(caught.value)


def test_parquet(tmp_path):
    path = tmp_path / "data.parquet"
    frame = pd.DataFrame({"x": [1, 5], "y": [0.1, None], "id": ["007", "NA"]})
    frame.set_index("x").to_parquet(path)
    columns = read_table(path, needed=x_and_y, labels=["id"])
    np.testing.assert_equal(columns, {"x": [1, 5], "y": [0.1, np.nan], "id": ["007", "NA"]})
    with pytest.raises(ValueError, match="'007' in row 0: text"):
        read_table(path, needed=lambda names: names)
    path.write_text(CLEAN)
    with pytest.raises(ValueError, match=r"data\.parquet: .*Parquet"):
        read_table(path, needed=x_and_y)


@pytest.mark.parametrize("name", ["absent.csv", "absent.parquet", ""])
def test_unreadable_paths(tmp_path, name):
    with pytest.raises(ValueError, match="cannot be read"):
        read_table(tmp_path / name, needed=x_and_y)
