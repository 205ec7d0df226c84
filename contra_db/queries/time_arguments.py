"""The arguments that queries by time share."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import numpy as np

from contra_db.validation import make_value_error

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_time(value: object, name: str) -> int:
    """Convert a datetime, a date or ISO 8601 text to microseconds since 1970. Without an offset it is UTC."""
    with suppress(ValueError):
        if isinstance(value, str | date | np.datetime64):
            time = datetime.fromisoformat(str(value).strip())
            return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    raise make_value_error(value, name, "a time such as '2025-05-12 08:30' or '2025-05-12T08:30+02:00'")
