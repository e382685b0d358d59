"""The shipped language packs. This file is light to import, because --help lists them."""

from pathlib import Path

PACKS = Path(__file__).parent
