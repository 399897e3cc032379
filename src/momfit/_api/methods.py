"""Several methods in one call, and what its table calls them."""

from collections.abc import Iterable, Mapping

from momfit._estimators import METHODS, Method, as_method
from momfit._inputs import brief

type Methods = Method | str | Iterable[Method | str] | Mapping[str, Method | str]


def label_methods(given: Methods, argument: str) -> dict[str, Method]:
    """Without a mapping, a label is the method's name, or its repr if it has options."""
    if isinstance(given, Mapping):
        pairs = [(str(label), as_method(each)) for label, each in given.items()]
    else:
        listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        pairs = [(m.name if m == METHODS[m.name] else repr(m), m) for m in map(as_method, listed)]
    methods = dict(pairs)
    if not pairs or len(methods) < len(pairs):
        raise ValueError(
            f"{argument} is {brief(given)}. Pass one or more that differ, or label them, "
            "as in {'few': MOM(groups=5), 'many': MOM(groups=20)}."
        )
    return methods
