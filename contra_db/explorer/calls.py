"""A call of a public method, and the command, Python and SQL that are equivalent to it."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from contra_db.storage.statements import quote_identifier, quote_literal

type Value = str | float | bool


@dataclass(frozen=True)
class Call:
    """`query` is a stored id or WKT. `empty_message` explains a result without rows.

    `is_unbounded` means that no `k` limits the rows, so the rows of a trip do not depend on other trips.
    """

    method: Callable[..., pa.Table]
    macro: str
    query: str
    options: Mapping[str, Value]
    empty_message: str
    is_unbounded: bool = False

    def execute(self, geometry: bool = True) -> pa.Table:
        return self.method(self.query, **self.options, geometry=geometry)

    def restrict_trips(self, condition: str) -> Call:
        """Return this call on only the trips that also meet the SQL `condition`."""
        where = f"{self.options['where']} AND {condition}" if "where" in self.options else condition
        return replace(self, options={**self.options, "where": where})

    def format_command(self, path: str, collection: str) -> str:
        """Return a POSIX shell command."""
        flags = [] if collection == "main" else [f"--collection={shlex.quote(collection)}"]
        for name, value in self.options.items():
            flag = f"--{name.replace('_', '-')}"
            flags.append(flag if value is True else f"{flag}={shlex.quote(str(value))}")
        arguments = [shlex.quote(path), shlex.quote(self.query)]
        words = [*flags, "--", *arguments] if self.query.startswith("-") else [*arguments, *flags]
        return " ".join(["contra-db", self.method.__name__.replace("_", "-"), *words])

    def format_python(self) -> str:
        keywords = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"db.{self.method.__name__}({self.query!r}{keywords})"

    def format_sql(self, collection: str) -> str:
        arguments = [quote_literal(self.query)]
        for name, value in self.options.items():
            literal = quote_literal(value) if isinstance(value, str) else str(value).lower()
            arguments.append(f"{'filter' if name == 'where' else name} := {literal}")
        prefix = "" if collection == "main" else f"USE {quote_identifier(collection)};\n"
        return f"{prefix}FROM {self.macro}({', '.join(arguments)});"
