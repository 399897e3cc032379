"""Built-in families: a formula with a name and a canonical form."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from numbers import Integral

from momfit._expressions import MAX_PARAMETERS, column, parameter, parse, substitute
from momfit._inputs import brief
from momfit._inputs.messages import suggest_column
from momfit._models import canonical as forms
from momfit._models.formulas import BoundFormula, bind_formula
from momfit._models.model import GraphModel, graph_model
from momfit._typing import Floats

_CALL = re.compile(r"([^~]*~)?\s*(\w+)\s*\((.*)\)\s*", re.DOTALL)
_PUNCTUATION = re.compile(r"`[^`]*`|[(),]")


@dataclass(frozen=True, repr=False)
class Family:
    """A named curve that needs no start. Pass it, or its name, as the model of a fit."""

    name: str
    formula: str
    variables: tuple[str, ...] = ("x",)
    # Values in canonical form, with NaN for those that have no say. Or a function that gives it.
    canonical: Floats | Callable[[Floats], Floats] | None = field(default=None, compare=False)
    mom_refusal: str | None = None  # why a median of its parameters means nothing
    has_rival_minima: bool = False  # so that one round of a search is not enough
    # From the parameters of one minimum, a start for the other, where there are always two.
    twin: Callable[[Floats], Floats] | None = field(default=None, compare=False)
    is_redundant: bool = False  # its parameters may drift for ever while its curve stays put

    def __repr__(self) -> str:
        return f"<family {self.name}: {self.formula}>"

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.model.names

    @cached_property
    def model(self) -> GraphModel:
        expression = parse(self.formula).model
        names = tuple([name for name in expression.names if name not in self.variables])
        leaves = {name: column(i) for i, name in enumerate(self.variables)}
        leaves |= {name: parameter(i) for i, name in enumerate(names)}
        return graph_model(expression.build(leaves), self.formula, names, self.variables, self)


_LOG_LOGISTIC = "bottom + (top - bottom)/(1 + (x/{})**-hill)"
_SPOT = "exp(-0.5*((x1 - center1)/width1)**2 - 0.5*((x2 - center2)/width2)**2)"

FAMILIES = {
    family.name: family
    for family in (
        Family("geometric", "theta**x"),
        Family("unit_power", "x**theta"),
        Family("unit_exponential", "exp(theta*x)"),
        Family("power", "a*x**b"),
        Family("exponential", "a*exp(b*x)"),
        Family("exponential_decay", "amplitude*exp(-rate*x) + offset"),
        Family(
            "biexponential",
            "amplitude1*exp(-rate1*x) + amplitude2*exp(-rate2*x)",
            canonical=forms.FASTER_FIRST,
        ),
        Family("asymptotic", "asymptote + (initial - asymptote)*exp(-rate*x)"),
        Family("asymptotic_offset", "asymptote*(1 - exp(-rate*(x - onset)))"),
        Family("asymptotic_origin", "asymptote*(1 - exp(-rate*x))"),
        Family(
            "first_order_absorption",
            "auc*ka*ke/(ka - ke)*(exp(-ke*x) - exp(-ka*x))",
            canonical=forms.FASTER_ABSORPTION,
        ),
        Family("michaelis_menten", "vmax*x/(km + x)"),
        Family("hill", "top/(1 + (x/ec50)**-hill)"),
        Family("logistic3", "top/(1 + exp((midpoint - x)/scale))"),
        Family(
            "logistic4",
            "bottom + (top - bottom)/(1 + exp((midpoint - x)/scale))",
            canonical=forms.TOP_ABOVE_BOTTOM,
        ),
        Family("log_logistic4", _LOG_LOGISTIC.format("ec50"), canonical=forms.TOP_ABOVE_BOTTOM),
        Family(
            "log_logistic5", _LOG_LOGISTIC.format("location") + "**asymmetry", twin=forms.mirrored
        ),
        Family("gompertz", "asymptote*exp(-exp(-rate*(x - inflection)))"),
        Family("weibull", "asymptote - drop*exp(-(x/scale)**shape)"),
        Family("richards", "asymptote*(1 + shape*exp(-rate*(x - inflection)))**(-1/shape)"),
        Family(
            "gaussian",
            "height*exp(-0.5*((x - center)/width)**2) + offset",
            canonical=forms.POSITIVE_WIDTH,
        ),
        Family(
            "lorentzian",
            "height/(1 + ((x - center)/width)**2) + offset",
            canonical=forms.POSITIVE_WIDTH,
        ),
        Family("gaussian2d", f"height*{_SPOT} + offset", ("x1", "x2"), forms.POSITIVE_WIDTHS),
        Family(
            "damped_sine",
            "amplitude*exp(-decay*x)*sin(2*pi*frequency*x + phase) + offset",
            canonical=forms.plain_sine,
        ),
    )
}


def exponential_sum(variables: int) -> Family:
    """``a1*exp(b1*x1) + a2*exp(b2*x2) + ...``, with a term for each variable."""
    names = _variable_names(variables)
    _require_room(2 * len(names))
    terms = (f"a{i}*exp(b{i}*{name})" for i, name in enumerate(names, 1))
    return Family(
        f"exponential_sum({variables})", " + ".join(terms), names, has_rival_minima=len(names) > 2
    )


def tanh_network(units: int, variables: int = 1) -> Family:
    """A network with one hidden layer: ``offset + v1*tanh(b1 + w1*x) + v2*tanh(b2 + w2*x) + ...``.

    With several variables, ``w1_2`` is the first unit's slope in ``x2``. The fit is the best of
    several local minima, so its predictions mean more than its parameters.
    """
    names = _variable_names(variables)
    _require_room(1 + _count(units, "units") * (len(names) + 2))
    terms = ["offset"]
    for unit in range(1, units + 1):
        slopes = (f"w{unit}{name[1:] and '_'}{name[1:]}*{name}" for name in names)
        terms.append(f"v{unit}*tanh(b{unit} + {' + '.join(slopes)})")
    return Family(
        f"tanh_network({units}, {variables})",
        " + ".join(terms),
        names,
        partial(forms.ordered_units, len(names)),
        mom_refusal=(
            "MOM cannot fit a network: its groups end in different minima, whose units do not "
            "correspond, so the median of their parameters describes no fitted curve. "
            "Use method='mm', or ERM(loss='huber')."
        ),
        has_rival_minima=True,
        is_redundant=True,
    )


def _count(value: object, argument: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{argument} is {brief(value)}. Pass a whole number.")
    if not 0 < int(value) <= MAX_PARAMETERS:
        raise ValueError(f"{argument} is {brief(value)}. Pass 1 to {MAX_PARAMETERS}.")
    return int(value)


def _variable_names(variables: int) -> tuple[str, ...]:
    count = _count(variables, "variables")
    return ("x",) if count == 1 else tuple([f"x{i + 1}" for i in range(count)])


def _require_room(k: int) -> None:
    if k > MAX_PARAMETERS:
        raise ValueError(
            f"The family would have {k} parameters, and the limit is {MAX_PARAMETERS}. "
            "Ask for a smaller one."
        )


@lru_cache(maxsize=256)
def bind_text(text: str, columns: tuple[str, ...], declared: tuple[str, ...]) -> BoundFormula:
    """As `bind_formula`, but the right side may also be a family, as in `logistic4(log(dose))`."""
    match = _CALL.fullmatch(text)
    family = FAMILIES.get(match[2]) if match else None
    if match is None or family is None:
        return bind_formula(text, columns, declared)
    formulas = [parse((match[1] or "") + argument) for argument in _arguments(family, match[3])]
    names = tuple(dict.fromkeys(name for formula in formulas for name in formula.model.names))
    for name in names:
        if name not in columns:
            raise ValueError(
                f"{family.name} is given {brief(name)}, which is no column. "
                + suggest_column(name, columns)
            )
    if not names:
        raise ValueError(f"{family.name} is given no variable. Write {family.name}(x).")
    leaves = {name: column(i) for i, name in enumerate(names)}
    inputs = {column(i): formula.model.build(leaves) for i, formula in enumerate(formulas)}
    node = substitute([family.model.node], inputs)[0]
    model = graph_model(node, f"{family.name}({match[3]})", family.parameters, names, family)
    return BoundFormula(model, formulas[0].response, ())


def _arguments(family: Family, text: str) -> list[str]:
    cuts, depth = [-1], 0
    for token in _PUNCTUATION.finditer(text):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth < 0:
            break
        if token[0] == "," and not depth:
            cuts.append(token.start())
    if depth < 0 or len(cuts) != len(family.variables):
        raise ValueError(
            f"{family.name} must be the whole right side, as in "
            f"'y ~ {family.name}({', '.join(family.variables)})'. "
            f"To build on it, write it out: {family.formula}"
        )
    return [text[cut + 1 : end] for cut, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]
