"""Make the `**options: Unpack[...]` of a public function behave like explicit keyword parameters."""

import functools
from collections.abc import Callable, Collection
from inspect import Parameter, Signature, signature
from typing import Any

from contra_db.validation import check_keywords

_OPTIONS_HEADING = "\nOther Parameters\n----------------\n"
_RETURNS_HEADING = "\nReturns\n-------\n"


def expand_options[**P, R](
    options_type: Any, reserved: Collection[str] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator for a function whose `**options` are the keys of the TypedDict `options_type`.

    The decorated function rejects unknown keywords, and `help` shows each option in its signature. The
    "Other Parameters" sections of the TypedDict and its bases go before "Returns" in its docstring.
    Keywords in `reserved` are passed through, for the function to reject with a more specific error.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        code = function.__code__
        names = [
            name for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if name != "self"
        ]
        names += options_type.__annotations__
        accepted_names = {*names, *reserved}

        @functools.wraps(function)
        def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
            if not accepted_names.issuperset(kwargs):
                check_keywords(function.__name__, sorted(kwargs.keys() - accepted_names), names)
            return function(*args, **kwargs)

        section = _OPTIONS_HEADING + _get_option_docs(options_type)
        call_function.__doc__ = (function.__doc__ or "").replace(_RETURNS_HEADING, section + _RETURNS_HEADING)
        vars(call_function)["__wrapped__"] = _SignatureProxy(function, options_type)
        return call_function

    return decorate


class _SignatureProxy:
    """Builds the expanded signature on demand, when `inspect.signature` follows `__wrapped__` to it.

    Building it at import time would evaluate the annotations, and thereby resolve their lazy imports.
    """

    def __init__(self, function: Callable[..., object], options_type: Any) -> None:
        self.__wrapped__, self._options_type = function, options_type

    @property
    def __signature__(self) -> Signature:
        original = signature(self.__wrapped__)
        *parameters, _ = original.parameters.values()
        for name, annotation in self._options_type.__annotations__.items():
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
        return original.replace(parameters=parameters)


def _get_option_docs(options_type: Any) -> str:
    bases = getattr(options_type, "__orig_bases__", ())
    return (options_type.__doc__ or "").partition(_OPTIONS_HEADING)[2] + "".join(map(_get_option_docs, bases))
