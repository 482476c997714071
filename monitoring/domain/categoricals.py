"""Fast construction of string Categoricals: a month's files need tens of thousands."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

MAX_CACHED_LEVELS = 100


def make_categorical(codes: Any, levels: Iterable[str]) -> pd.Categorical:
    """Return a Categorical of `codes` into `levels`. A code of -1 is a missing value."""
    levels = tuple(levels)
    dtype_factory = _make_dtype if len(levels) <= MAX_CACHED_LEVELS else _make_dtype.__wrapped__
    return pd.Categorical.from_codes(codes, dtype=dtype_factory(levels), validate=False)


def encode_texts(texts: Sequence[str]) -> pd.Categorical:
    """Return `texts` as a Categorical with sorted levels, like `pd.Categorical` but faster."""
    codes, levels = pd.factorize(np.array(texts, object), sort=True)
    return make_categorical(codes, levels)


def unify_levels(
    left: pd.Categorical, right: pd.Categorical
) -> tuple[pd.Categorical, pd.Categorical]:
    """Return both with shared levels: those of `left`, then those that only `right` has."""
    code_by_level = {level: code for code, level in enumerate(left.categories.tolist())}
    right_codes = [
        code_by_level.setdefault(level, len(code_by_level)) for level in right.categories.tolist()
    ]
    return make_categorical(left.codes, code_by_level), make_categorical(
        np.array([*right_codes, -1])[right.codes], code_by_level
    )


def concatenate_categoricals(columns: Iterable[pd.Categorical]) -> pd.Categorical:
    code_by_level: dict[str, int] = {}
    codes = []
    for column in columns:
        levels = column.categories.tolist()
        level_codes = [code_by_level.setdefault(level, len(code_by_level)) for level in levels]
        codes.append(np.array([*level_codes, -1])[column.codes])
    return make_categorical(np.concatenate(codes), code_by_level)


def replace_levels(column: pd.Categorical, replacements: Mapping[str, str]) -> pd.Categorical:
    """Return `column` with levels renamed by `replacements`, which may merge them."""
    levels = encode_texts([replacements.get(level, level) for level in column.categories])
    return make_categorical(np.append(levels.codes, -1)[column.codes], levels.categories)


@lru_cache(maxsize=4096)
def _make_dtype(levels: tuple[str, ...]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(levels, "str"))
