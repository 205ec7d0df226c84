"""The exceptions and the warning that contra-db raises.

A message is one line that states the cause and the fix. It names Python parameters in backticks, which the
CLI translates to flags, and quotes user data with `repr`.
"""


class ContraError(Exception):
    """Base class of every contra-db exception."""


class InputError(ContraError, ValueError):
    """A file, an array or a parameter is invalid."""


class NotFoundError(ContraError, LookupError):
    """No trajectory has the requested id."""


class UnknownQuery(NotFoundError, InputError):
    """A query string is not a stored id, WKT or an existing file."""


class LimitError(ContraError):
    """The request exceeds a documented limit."""


class ContraWarning(UserWarning):
    """The result is correct, but the arguments are probably not what the caller intended."""


class StoreError(ContraError):
    """The database cannot be opened, read or written."""


class VersionChanged(StoreError):
    """The data version that a query reads is not visible on the connection that executes it."""

    def __init__(self) -> None:
        super().__init__(
            "This query sees trajectories that are uncommitted, outdated or in another database; "
            "end the transaction, or USE the registered database, and try again."
        )


def make_unknown_id_error(traj_id: str) -> NotFoundError:
    return NotFoundError(f"No trajectory has the id {traj_id!r}; contra_trajectories lists the ids.")
