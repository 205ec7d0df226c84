"""The arguments of a clustering, and the method and measure that they imply."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from contra_db.analysis.clustering.result import Clustering
from contra_db.errors import InputError
from contra_db.measures import MEASURES
from contra_db.queries.request import Request
from contra_db.validation import parse_integer

METHODS = {  # with the parameters that each accepts
    "routes": ("min_size",),
    "peaks": ("min_size",),
    "dbscan": ("within", "min_size"),
    "hdbscan": ("within", "min_size"),
    "kmedoids": ("k",),
}

# EDwP needs no scale, respects direction, and averages along the line independently of the sampling rate.
# Fréchet is used with heading_weight and speed_weight, which EDwP does not accept.
_PREFERRED_MEASURES = "edwp", "frechet"


@dataclass(frozen=True, kw_only=True)
class ClusterConfig(Request[Clustering]):
    """A field that is None is inferred from the data. `options` holds the measure's parameters."""

    method: str | None = None
    measure: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    k: int | None = None
    within: float | None = None
    min_size: int | None = None
    client: Any = None

    def validate_options(self) -> Self:
        """Return a copy with a resolved method, integer counts, and no option that is None."""
        options = {name: value for name, value in self.options.items() if value is not None}
        method = replace(self, options=options)._infer_method() if self.method is None else self.method
        if not isinstance(method, str) or method not in METHODS:
            raise InputError(f"There is no method {method!r}; choose from {', '.join(METHODS)}.")
        for name in ("k", "within", "min_size"):
            if getattr(self, name) is not None and name not in METHODS[method]:
                alternatives = " or ".join(other for other, names in METHODS.items() if name in names)
                raise InputError(f"{method} takes no `{name}`; omit it, or use the method {alternatives}.")
        k = None if self.k is None else parse_integer(self.k, "k", 1)
        minimum = 1 if method == "dbscan" else 2
        min_size = None if self.min_size is None else parse_integer(self.min_size, "min_size", minimum)
        return replace(self, method=method, options=options, k=k, min_size=min_size)

    def _infer_method(self) -> str:
        """Use "routes" only with the default measure, since another may ignore direction."""
        if self.k is not None:
            return "kmedoids"
        if self.within is not None:
            return "dbscan"
        return "routes" if self.measure is None and self.resolve_measure() == "edwp" else "peaks"

    def resolve_measure(self) -> str:
        """Return the measure's name. Without `measure`, `within` refers to Contra, as in every query."""
        if self.measure is not None:
            return self.measure
        if self.within is not None or (self.method == "dbscan" and not self.options):
            return "contra"
        for name in (*_PREFERRED_MEASURES, *MEASURES):
            if self.options.keys() <= {parameter.name for parameter in MEASURES[name].parameters}:
                return name
        return _PREFERRED_MEASURES[0]  # no measure accepts these options; configuring it reports which
