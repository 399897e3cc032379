"""Models as expression graphs: parsed or traced, differentiated, and compiled to programs."""

from momfit._expressions.compile import Program, compile_program, hoist
from momfit._expressions.derive import gradient
from momfit._expressions.graph import Node, call, column, constant, parameter, substitute
from momfit._expressions.limits import MAX_PARAMETERS
from momfit._expressions.parse import Expression, Formula, parse
from momfit._expressions.structure import amplitudes_outermost, has_kinks, linear_parameters
from momfit._expressions.trace import trace

__all__ = [
    "MAX_PARAMETERS",
    "Expression",
    "Formula",
    "Node",
    "Program",
    "amplitudes_outermost",
    "call",
    "column",
    "compile_program",
    "constant",
    "gradient",
    "has_kinks",
    "hoist",
    "linear_parameters",
    "parameter",
    "parse",
    "substitute",
    "trace",
]
