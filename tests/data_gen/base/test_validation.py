import re

import pytest

from data_gen.base.errors import InputError
from data_gen.base.settings import Settings
from data_gen.base.validation import validate
from data_gen.corpus.settings import Source
from data_gen.items import ProbeSettings


class Recipe(Settings):
    probe: ProbeSettings = ProbeSettings()
    sources: dict[str, Source] | None = None


@pytest.mark.parametrize(
    ("values", "meant"),
    [
        ({"prob": {}}, "probe"),
        ({"probe": {"itmes": 8}}, "probe.items"),
        ({"shots": 2}, "probe.shots"),
        ({"sources": {"polish": {"path": "a", "shar": 1}}}, "sources.polish.share"),
    ],
)
def test_a_suggestion_is_a_full_dotted_key(values, meant):
    with pytest.raises(InputError, match=re.escape(f"Did you mean {meant}?")):
        validate(Recipe, values)
