"""Find, join and group similar trajectories in DuckDB.

`connect` and `register` return a `Database`. `distance`, `pdist`, `cdist` and `simplify` work on arrays.
"""

from contra_db.errors import ContraError, ContraWarning, InputError, LimitError, NotFoundError, StoreError

# The array functions need no DuckDB, and `contra-db --help` needs neither DuckDB nor numba.
lazy from contra_db.database import Database, connect, register
lazy from contra_db.distance_functions import cdist, distance, pdist, simplify
lazy from contra_db.precompile import compile_kernels

__all__ = ["ContraError", "ContraWarning", "InputError", "LimitError", "NotFoundError", "StoreError"]
__all__ += ["Database", "cdist", "compile_kernels", "connect", "distance", "pdist", "register", "simplify"]


def __dir__() -> list[str]:
    return __all__
