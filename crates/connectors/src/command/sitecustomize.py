"""Makes Python flush its output whenever it reads more input.

A plain loop over sys.stdin then never waits with answers unsent, and pays for one write to many lines.
"""

import importlib.machinery
import importlib.util
import io
import os
import sys
from typing import Any


class FlushingInput(io.FileIO):
    def readinto(self, buffer: Any) -> Any:
        if sys.__stdout__ and not sys.__stdout__.closed:
            sys.__stdout__.flush()
        return super().readinto(buffer)


def run_shadowed() -> None:
    """This file hides any of the same name that the installation has."""
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.stdin = io.TextIOWrapper(io.BufferedReader(FlushingInput(0, closefd=False)), "utf-8", newline="\n")
run_shadowed()
