"""Checking for the compilers that libraries first call long after a study has started."""

import os
import shlex
import shutil
import sysconfig
from pathlib import Path

from data_gen.base.errors import InputError

# Each language has a variable that names its compiler, and some usual names for it.
_COMPILERS = {"C": ("CC", ("gcc", "clang")), "C++": ("CXX", ("g++", "c++", "clang++"))}


def check_compiler(language: str, needed_by: str) -> str:
    """Return the path of a compiler for "C" or "C++", or refuse in the name of `needed_by`.

    What it builds is a Python extension, so Python's headers are needed too.
    """
    variable, usual = _COMPILERS[language]
    names = shlex.split(os.environ.get(variable, ""))[:1] or usual
    found = [path for name in names if (path := shutil.which(name))]
    if not found:
        raise InputError(
            f"{needed_by} needs a {language} compiler, and there is no {' or '.join(names)}. "
            f"Install one (apt install build-essential), load its module, or set {variable}."
        )
    if not (header := Path(sysconfig.get_path("include"), "Python.h")).is_file():
        raise InputError(
            f"{needed_by} needs Python's headers, and {header} is missing. Install them "
            "(apt install python3-dev), or use a Python that has them, such as conda's."
        )
    return found[0]
