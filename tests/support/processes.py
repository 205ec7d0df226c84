"""Running Python in a child process."""

import os
import subprocess
import sys

import pytest

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX locks, signals or permissions")


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)
