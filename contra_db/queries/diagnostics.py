"""Warnings about a request that is valid but looks mistaken."""

import warnings
from pathlib import Path

from contra_db.errors import ContraWarning

_INTERNAL_NAMES = "analysis", "collection", "database", "keyword_options", "queries"
_INTERNAL_PREFIXES = tuple(str(Path(__file__).parents[1] / name) for name in _INTERNAL_NAMES)


def issue_warning(message: str) -> None:
    """Issue a `ContraWarning` whose location is the line that called the public method."""
    warnings.warn(message, ContraWarning, skip_file_prefixes=_INTERNAL_PREFIXES)
