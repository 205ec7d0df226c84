"""Translate the Python parameters that a library message names into command-line flags.

    `time_format`          --time-format
    `bridge=False`         --no-bridge
    `lon="a", lat="b c"`   --lon a --lat 'b c'
    `cluster(save="t")`    `cluster --save t`

User data is never translated: a quoted string is skipped, and so is any text of the command line itself.
"""

import re
import shlex
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
lazy import ast

from typer.core import TyperGroup, TyperOption

_STRING_PATTERN = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_QUOTED_PATTERN = rf"(?<!\w)(?:{_STRING_PATTERN})(?!\w)"  # an apostrophe neither opens nor closes a string
_CODE_PATTERN = rf"(?<![^\s(])`(?P<code>(?:{_STRING_PATTERN}|[^`'\"\n])+)`(?=[.,;:?)]*(?:\s|$))"
_RENAMED_PARAMETERS = {"client": "scheduler"}

translator: ContextVar[Callable[[str], str]] = ContextVar("translator", default=str)


def translate_parameters(message: object) -> str:
    """Return `message` with the flags of the running command in place of Python parameters."""
    return translator.get()(str(message))


@dataclass(frozen=True)
class FlagTranslator:
    """Translates messages for one command line. `build_group` is called only if a message needs it."""

    arguments: Sequence[str]
    build_group: Callable[[], TyperGroup]

    def __call__(self, message: str) -> str:
        literals = [re.escape(argument) for argument in self.arguments if argument.count("`") > 1]
        return re.sub("|".join([*literals, _QUOTED_PATTERN, _CODE_PATTERN]), self._translate_match, message)

    def _translate_match(self, match: re.Match[str]) -> str:
        if not match["code"]:
            return match[0]
        running_command = next(iter(self.arguments), "")
        try:
            match ast.parse(f"_({match['code']})", mode="eval").body:
                case ast.Call(args=[ast.Call(func=ast.Name(id=method), args=[], keywords=keywords)]):
                    command = method.replace("_", "-")
                    flags = [self._format_keyword(command, keyword) for keyword in keywords]
                    return f"`{' '.join([command, *flags])}`"
                case ast.Call(args=[ast.Name(id=name)], keywords=[]):
                    return self._find_option(running_command, name).opts[0]
                case ast.Call(args=[], keywords=keywords):
                    return " ".join(self._format_keyword(running_command, keyword) for keyword in keywords)
        except SyntaxError, LookupError, ValueError:
            pass  # not a parameter that has a flag
        return match[0]

    def _find_option(self, command: str, parameter: str) -> TyperOption:
        """Return the option of `command` for a Python parameter, or else that of another command.

        Raises LookupError for a positional argument, a command name, and a parameter of an SQL macro.
        """
        name = _RENAMED_PARAMETERS.get(parameter, parameter).replace("_", "-")
        commands = self.build_group().commands
        fallbacks = [] if name in commands or command == "sql" else commands.values()
        for candidate in (commands[command], *fallbacks):
            for option in candidate.params:
                if isinstance(option, TyperOption) and f"--{name}" in option.opts:
                    return option
            if any(argument.name == parameter for argument in commands[command].params):
                break
        raise LookupError(parameter)

    def _format_keyword(self, command: str, keyword: ast.keyword) -> str:
        option = self._find_option(command, keyword.arg or "")
        if isinstance(keyword.value, ast.Name):  # a placeholder, as in `save=NAME`
            return f"{option.opts[0]} {keyword.value.id}"
        match ast.literal_eval(keyword.value):
            case bool(value) if option.is_flag:
                return (option.opts if value else option.secondary_opts)[0]
            case bool() | None:
                raise LookupError(keyword.arg)
            case list(values) | tuple(values):
                return f"{option.opts[0]} {shlex.quote(','.join(map(str, values)))}"
            case value:
                return option.opts[0] + ("" if value is ... else f" {shlex.quote(str(value))}")
