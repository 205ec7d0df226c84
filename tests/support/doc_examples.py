"""The manual's pages and the examples in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def extract_examples(markdown):
    """Return the language and the code of each runnable block."""
    return re.findall(r"^```(python|sql|console)\n(.*?)^```", markdown, re.MULTILINE | re.DOTALL)


def extract_commands(console):
    """Return the arguments of each contra-db command."""
    lines = re.findall(r"^\$ contra-db (.*)", console.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]
