"""What the command writes: results, lines on standard error, and figures."""

import json
import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from momfit._extras import import_extra
from momfit._inputs import brief
from momfit._presenting.text import printable

_PATIENCE_SECONDS = 2.0


def tell(message: str) -> None:
    print(f"momfit: {printable(message)}", file=sys.stderr, flush=True)


def show(text: object) -> None:
    print(text, flush=True)


def as_json(value: Any) -> str:
    return json.dumps(_finite(value), allow_nan=False, default=str)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        # A list with a value for each row would take a call for each.
        is_plain = set(map(type, value)) <= {float, int, bool} and math.isfinite(sum(value))
        return value if is_plain else [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def announced(step: str) -> Iterator[None]:
    """Names a step on standard error, if it turns out to take long."""
    timer = threading.Timer(_PATIENCE_SECONDS, tell, [f"{step}..."])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def prepare_plot(target: str, source: str) -> None:
    """Finds what would stop the figure from being saved, before the work is done."""
    path = Path(target)
    if path.exists() and Path(source).exists() and path.samefile(source):
        raise ValueError(f"--plot {brief(target)} is the input file. Give another name.")
    if not path.parent.is_dir():
        raise ValueError(f"--plot {brief(target)} is in a folder that does not exist. Create it.")
    import_extra("matplotlib", "cli", "--plot").use("agg")
    canvas = import_extra("matplotlib.backend_bases", "cli", "--plot").FigureCanvasBase
    if path.suffix[1:].lower() not in canvas.get_supported_filetypes():
        raise ValueError(f"--plot {brief(target)} names no format. End it in .png, .pdf or .svg.")


def save_plot(figure: Any, target: str) -> None:
    figure.savefig(target, dpi=150)
    import_extra("matplotlib.pyplot", "cli", "--plot").close(figure)
