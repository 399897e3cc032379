"""Imports run down the table of layers in docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "src" / "momfit"
LOADED_ON_FIRST_USE = {("_api", "_distributed"), ("_results", "_presenting")}


def depths():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\| (`[^|]*`) \|", page.split("## Layers")[1].split("\n## ")[0], re.M)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}


def sources():
    """Each file with its layer. The two at the top, which open the package, have none."""
    for file in PACKAGE.rglob("*.py"):
        layer = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if layer not in ("__init__", "__main__"):
            yield file, layer


def imports(file):
    """The layers that a file imports, and whether it does so as it is loaded."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                if found := re.match(r"momfit\.(\w+)", prefix + alias.name):
                    yield found[1], not node.is_lazy


def test_the_table_names_every_layer():
    assert set(depths()) == {layer for _, layer in sources()}


def test_imports_run_down_the_table():
    depth = depths()
    upward = [
        f"{file.relative_to(PACKAGE)} imports {other}"
        for file, layer in sources()
        for other, is_eager in imports(file)
        if other != layer and depth[other] <= depth[layer]
        if is_eager or (layer, other) not in LOADED_ON_FIRST_USE
    ]
    assert upward == []
