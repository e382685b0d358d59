"""The shipped language packs. Light to import, because --help lists them."""

from pathlib import Path

PACKS = Path(__file__).parent
