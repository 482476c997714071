"""The recipes that come with Riskwatch."""

from pathlib import Path

from monitoring.domain.errors import InputError

BUILTIN_RECIPES = {
    path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.toml"))
}


def find_recipe(recipe: str) -> Path:
    if recipe in BUILTIN_RECIPES:
        return BUILTIN_RECIPES[recipe]
    if Path(recipe).is_file():
        return Path(recipe)
    raise InputError(
        f"there is no recipe {recipe!r}: give a file, or one of {', '.join(BUILTIN_RECIPES)}"
    )


def copy_recipe(recipe: str, destination: Path) -> None:
    content = find_recipe(recipe).read_bytes()
    try:
        with destination.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise InputError(
            f"cannot write {destination}: {error.strerror}; choose another name"
        ) from None
