"""Reads tables that map diagnosis codes and drug names to groups."""

import csv
from collections import defaultdict
from pathlib import Path

from charset_normalizer import from_bytes

from monitoring.domain.code_lists import normalise_code
from monitoring.domain.errors import ConfigurationError, InputError
from monitoring.study.specs import CodeGroupSpec

BUILTIN_CODE_TABLES = {path.stem: path for path in (Path(__file__).parent / "codes").glob("*.csv")}


def read_code_groups(
    spec: CodeGroupSpec, recipe_directory: Path
) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    """Return the codes and the label of each indicator column.

    The table's columns are the codes, the group and an optional label.
    """
    path = BUILTIN_CODE_TABLES.get(spec.table, recipe_directory / spec.table)
    try:
        text = str(from_bytes(path.read_bytes()).best())
        rows = [row for row in csv.reader(text.splitlines()) if len(row) > 1]
    except OSError, csv.Error:
        raise ConfigurationError(
            f"cannot read the code table {path}: give a CSV file, or one of "
            + ", ".join(sorted(BUILTIN_CODE_TABLES))
        ) from None
    if len(rows) < 2:
        raise InputError(f"{path} must have a header, then a code and a group on each line")
    groups: dict[str, list[str]] = defaultdict(list)
    labels = {}
    for codes, group, *label in rows[1:]:
        truncated_group = group.strip()[: spec.characters]
        groups[spec.prefix + truncated_group] += filter(None, map(normalise_code, codes.split(";")))
        if label and truncated_group == group.strip():
            labels[spec.prefix + truncated_group] = label[0]
    return {name: tuple(codes) for name, codes in groups.items() if codes}, labels
