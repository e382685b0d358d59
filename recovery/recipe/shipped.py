"""The files that travel with the package, and copying one out to edit it."""

from pathlib import Path
from typing import Any

from data_gen.base.destinations import check_free, writing
from data_gen.base.errors import InputError
from data_gen.base.files import PathText, replacing, user_path
from data_gen.packs import PACKS

_PACKAGE = Path(__file__).parent.parent
# The recipes lie inside the package in a wheel, and beside it in a checkout.
RECIPES = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "recipes"


def shipped_files() -> dict[str, Path]:
    files = [*RECIPES.glob("*.yaml"), *RECIPES.glob("*/*.yaml"), *RECIPES.glob("*/*.sbatch")]
    found = {path.relative_to(RECIPES).with_suffix("").as_posix(): path for path in files}
    found |= {f"packs/{path.stem}": path for path in PACKS.glob("*.yaml")}
    return dict(sorted(found.items(), key=lambda entry: ("/" in entry[0], entry[0])))


def copy(name: str, out: PathText) -> dict[str, Any]:
    """Write the shipped file `name`, comments included, to the new file `out`."""
    shipped, path = shipped_files(), user_path(out)
    if name not in shipped:
        raise InputError(f"nothing is shipped as {name!r}. Choose one of: {', '.join(shipped)}.")
    if path.is_dir():
        raise InputError(f"--out {path} is a folder. Name the new file, such as my.yaml.")
    check_free(path.parent, [path.name])
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(shipped[name].read_bytes())
    return {"name": name, "path": str(path)}
