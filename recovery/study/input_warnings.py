"""What a study learnt of its inputs as it prepared them, for the report's cautions."""

from collections.abc import Iterator

from data_gen.base.files import read_json, user_path
from data_gen.corpus.shards import SUMMARY
from recovery.arms.transplant.faults import transplant_warnings
from recovery.stages.outputs import Outputs
from recovery.study.study import VARIANT_MARK, Study

# Among fewer documents, a rare value may well be missing.
_TELLING_DOCUMENTS = 1000


def input_warnings(study: Study, outputs: Outputs) -> list[str]:
    found = [
        one for name in study.recipe.given_models for one in transplant_warnings(user_path(name))
    ]
    for name in filter(outputs.is_finished, study.stages):
        kind, folder = name.partition(VARIANT_MARK)[0].partition(".")[0], outputs.folder(name)
        assert folder is not None
        if kind == "transplant":
            found += transplant_warnings(folder / "model")
        elif kind == "corpus":
            found += _idle_filters(read_json(folder / SUMMARY)["sources"])
    return list(dict.fromkeys(found))


def _idle_filters(sources: dict[str, dict]) -> Iterator[str]:
    """A value that is surely misspelt is refused beforehand. Of any other, only this is known."""
    for name, source in sources.items():
        for field, counts in source["filtered_by"].items():
            yield from (
                f"In the corpus source `{name}`, `exclude` met no row whose {field} is {value!r}. "
                "If that is misspelt, the rows that it should drop were trained on."
                for value, count in counts.items()
                if not count and source["documents"] >= _TELLING_DOCUMENTS
            )
