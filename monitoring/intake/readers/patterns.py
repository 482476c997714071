"""Regular expressions over Arrow arrays of text."""

import pyarrow as pa
import pyarrow.compute as pc

from monitoring.domain.cohort import BoolArray


def match_pattern(texts: pa.StringArray, pattern: str) -> BoolArray:
    """Return a mask of the `texts` that `pattern` matches in full."""
    mask: BoolArray = pc.match_substring_regex(texts, f"^(?:{pattern})$").to_numpy(False)
    return mask
