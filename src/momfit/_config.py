"""What this installation runs on."""

import sys
lazy import platform

lazy import numpy
lazy import scipy

from momfit._kernels.machine import INSTRUCTION_SET, INSTRUCTION_SETS

__version__ = "0.1.0"


def show_config() -> None:
    """Prints the versions and the instruction set in use, which MOMFIT_ISA overrides at import."""
    lines = {
        "momfit": __version__,
        "Python": sys.version.split()[0],
        "NumPy": numpy.__version__,
        "SciPy": scipy.__version__,
        "platform": f"{platform.system()} {platform.machine()}",
        "instruction set": INSTRUCTION_SET,
        "available": ", ".join(INSTRUCTION_SETS),
    }
    for name, value in lines.items():
        print(f"{name + ':':17}{value}")
