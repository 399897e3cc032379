"""What the text of one cell means as a number, or why it is none."""

import math
import re

MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NULL", "null", "None", "NaN", "nan"}
)


def parse_number(text: str, decimal: str) -> float:
    if text in MISSING:
        return math.nan
    # float() would read 1_2 as 12. Beside decimal commas, a point may separate thousands.
    if "_" in text or (decimal == "," and "." in text):
        raise ValueError(text)
    number = float(text.replace(decimal, ".").replace("\N{MINUS SIGN}", "-"))
    if math.isinf(number):
        raise ValueError(text)
    return number


def explain_number(text: str, decimal: str) -> str:
    other, mark = (",", "comma") if decimal == "." else (".", "point")
    grouped = re.fullmatch(
        r"[-+]?[1-9]\d{0,2}([.,'\u2019\s]\d{2,3})*[.,'\u2019\s]\d{3}([.,]\d*)?", text
    )
    if re.fullmatch(rf"[-+\u2212]?\d*[{other}]\d+([eE][-+]?\d+)?", text):
        if grouped:
            return (
                f"is ambiguous. If the {mark} is decimal, pass --decimal '{other}'; "
                "if it separates thousands, save the file without it."
            )
        return f"has a decimal {mark}. Pass --decimal '{other}'."
    if grouped:
        return "has a thousands separator. Save the file without them."
    if re.match(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d", text):
        return "is a date or a time. Convert the column to elapsed time, such as days or seconds."
    return "is not a finite number. Correct it, or empty the cell to leave the row out."
