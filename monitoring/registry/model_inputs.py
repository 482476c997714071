"""Keeps a stored model's meaning when the dictionary's definitions of its inputs change."""

from collections.abc import Collection, Iterable, Mapping

from monitoring.domain.config_files import StrictModel
from monitoring.domain.dictionary import Dictionary, Field, normalize_header
from monitoring.domain.errors import ConfigurationError
from monitoring.models.base import Model
from monitoring.models.levels import LevelMap, TranslatedLevelsModel, get_named_levels


class InputDefinition(StrictModel):
    """A field as the dictionary defined it when a model was registered."""

    type: str
    unit: str = ""
    levels: dict[str, tuple[str, ...]] = {}  # each level, with its other spellings
    new_levels: bool = False  # whether cases could hold levels that are not listed
    baseline: str | None = None


def get_input_definitions(
    variables: Iterable[str], dictionary: Dictionary
) -> dict[str, InputDefinition]:
    return {
        name: InputDefinition(
            type=field.type,
            unit=field.unit,
            levels=field.levels,
            new_levels=field.new_levels or not field.levels,
            baseline=field.baseline,
        )
        for name in variables
        if (field := dictionary.stored_fields.get(name))
    }


def adapt_model(
    model: Model, definitions: Mapping[str, InputDefinition], dictionary: Dictionary
) -> Model:
    """Return `model`, fitted under `definitions`, for cases that follow `dictionary`.

    Raise `ConfigurationError` if an input has changed in a way that cannot be translated.
    """
    fields, named_levels = dictionary.stored_fields, get_named_levels(model)
    level_maps = {}
    for name, definition in definitions.items():
        field = _get_compatible_field(name, definition, fields)
        level_map = _build_level_map(name, definition, field, named_levels.get(name, ()))
        if any(level != model_level for level, model_level in level_map.items()):
            level_maps[name] = level_map
    if not level_maps:
        return model
    return TranslatedLevelsModel(
        kind=model.kind,
        base=model,
        level_maps=level_maps,
        multi_valued_fields=tuple(name for name in level_maps if fields[name].multiple),
    )


def _get_compatible_field(
    name: str, definition: InputDefinition, fields: Mapping[str, Field]
) -> Field:
    if (field := fields.get(name)) is None:
        raise _make_changed_input_error(name, "is no longer a field: restore it")
    if field.type != definition.type:
        raise _make_changed_input_error(name, f"was a {definition.type}: restore its type")
    if (
        definition.unit
        and field.unit
        and _normalise_unit(field.unit) != _normalise_unit(definition.unit)
    ):
        raise _make_changed_input_error(
            name, f"was in {definition.unit}: restore that unit, and use `conversions` for others"
        )
    return field


def _normalise_unit(unit: str) -> str:
    return normalize_header(unit).replace("\N{GREEK SMALL LETTER MU}", "u")


def _build_level_map(
    name: str, definition: InputDefinition, field: Field, named_levels: Collection[str]
) -> LevelMap:
    """Map each level of `field` to the model's. One that it never saw maps to the baseline."""
    original_levels = {
        level: _find_original_level(name, level, spellings, definition.levels)
        for level, spellings in field.levels.items()
    }
    new_levels = [level for level, original in original_levels.items() if original is None]
    removed_levels = definition.levels.keys() - original_levels.values()
    if new_levels and removed_levels:
        raise _make_changed_input_error(
            name,
            f"had the level {min(removed_levels)!r}: "
            "keep it, as a level or as a spelling of its new name",
        )
    level_map: LevelMap = {}
    for level, original_level in original_levels.items():
        if original_level:
            spellings = (original_level, *definition.levels[original_level])
            level_map[level] = _find_named_level(spellings, named_levels) or original_level
        else:  # The model can know a level that an open category did not list.
            named_level = _find_named_level((level, *field.levels[level]), named_levels)
            level_map[level] = named_level or (level if definition.new_levels else None)
    baseline = next(
        (level_map[level] for level in level_map if original_levels[level] == definition.baseline),
        None,
    )
    fallback = baseline if definition.baseline and not field.multiple else None
    return {level: model_level or fallback for level, model_level in level_map.items()}


def _find_original_level(
    name: str, level: str, spellings: Iterable[str], levels: Mapping[str, Collection[str]]
) -> str | None:
    """Return the one of `levels` that `level` is, was renamed from, or was a spelling of."""
    matches = [spelling for spelling in dict.fromkeys((level, *spellings)) if spelling in levels]
    if len(matches) > 1:
        raise _make_changed_input_error(
            name,
            f"had the separate levels {matches[0]!r} and {matches[1]!r}: "
            "keep both, and merge them in a derived field",
        )
    return next(iter(matches or [parent for parent in levels if level in levels[parent]]), None)


def _find_named_level(spellings: Iterable[str], named_levels: Collection[str]) -> str | None:
    level_by_key = {level.casefold(): level for level in sorted(named_levels)}
    for spelling in spellings:
        if spelling in named_levels:
            return spelling
        if spelling.casefold() in level_by_key:
            return level_by_key[spelling.casefold()]
    return None


def _make_changed_input_error(name: str, change: str) -> ConfigurationError:
    return ConfigurationError(f"in dictionary.toml, its input {name} {change}")
