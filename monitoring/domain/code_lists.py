"""Cells that hold a list of diagnosis codes or drug names, such as "I10; E11.9"."""

import pandas as pd

# A space ends a code, but not a name such as "potassium chloride".
_SEPARATOR_PATTERN = r"[;,|\n]|\s+(?=[A-Za-z]?\d)"
_PUNCTUATION = str.maketrans("", "", " .'\"\t")


def normalise_code(code: str) -> str:
    return code.translate(_PUNCTUATION).upper()


def split_code_lists(code_lists: pd.Series) -> pd.Series:
    """Return one entry per code, indexed by its cell's position in `code_lists`."""
    texts = code_lists.astype(object).fillna("").astype(str).reset_index(drop=True)
    return texts.str.split(_SEPARATOR_PATTERN, regex=True).explode()
