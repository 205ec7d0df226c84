"""A trivial function for tests of the JIT layer."""

from contra_db.jit import compiled


def increment_value(value):
    return value + 1


def make_increment():
    """Return a new dispatcher, which shares only the disk cache with earlier ones."""
    return compiled(increment_value)
