"""Disclosure control for drift pages, which must not reveal any patient's values."""

import numpy as np
import pandas as pd

from monitoring.domain.dictionary import Field

MIN_CELL_SIZE = 10  # minimum cases per label, extreme value or plotted mean
POOLED_LABEL = "(rare levels)"


def escape_label(text: str) -> str:
    """Replace "<", since Evidently embeds labels in a script and its charts parse tags."""
    return text.replace("<", "\N{FULLWIDTH LESS-THAN SIGN}")


def anonymise_columns(
    reference: pd.Series, current: pd.Series, field: Field
) -> tuple[pd.Series, pd.Series]:
    """Return both columns with extreme numbers clipped, or with rare labels pooled."""
    if field.type not in ("boolean", "category"):
        return _clip_extremes(reference), _clip_extremes(current)
    codes, levels = pd.factorize(pd.concat([reference, current]), sort=True)
    level_labels = [
        ("yes" if level else "no") if field.type == "boolean" else escape_label(str(level))
        for level in levels
    ]
    is_common = np.bincount(codes + 1, minlength=len(levels) + 1)[1:] >= MIN_CELL_SIZE
    pooled_codes, labels = pd.factorize(np.where(is_common, level_labels, POOLED_LABEL))
    combined_column = pd.Categorical.from_codes(np.append(pooled_codes, -1)[codes], labels)
    return pd.Series(combined_column[: len(reference)]), pd.Series(
        combined_column[len(reference) :]
    )


def _clip_extremes(column: pd.Series) -> pd.Series:
    """Clip `column` to bounds that are each a mean of MIN_CELL_SIZE values.

    A chart's axis shows the bounds, so neither may be one patient's value.
    """
    values = column.to_numpy(float)
    sorted_values = np.sort(values[np.isfinite(values)])
    low, high = (
        tail_values[MIN_CELL_SIZE : 2 * MIN_CELL_SIZE].mean()
        for tail_values in (sorted_values, sorted_values[::-1])
    )
    return pd.Series(values.clip(low, high))


def assign_block_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Reindex `frame` so that each index value covers at least MIN_CELL_SIZE cases.

    Evidently plots one mean per index value.
    """
    is_present = frame.select_dtypes(float).notna()
    for block_count in (12, 6, 3, 1):
        index = np.arange(len(frame)) * block_count // len(frame)
        counts = is_present.groupby(index).sum()
        if ((counts == 0) | (counts >= MIN_CELL_SIZE)).all(axis=None):
            break
    return frame.set_axis(index)
