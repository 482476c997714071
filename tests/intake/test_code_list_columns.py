"""A drafted dictionary stores lists of clinical codes, and still discards identifying text."""

import numpy as np
import pandas as pd
import pytest

from monitoring.intake.dictionary_draft import draft_dictionary
from monitoring.intake.identifier_detection import split_header_words
from monitoring.intake.phase_inference import infer_phase_from_header
from monitoring.intake.readers.table import Table

ROW_COUNT = 400
TERMS = [first + second for first in ("al", "bre", "cor", "dan") for second in "abcdefgh"]


def draft_field(make_cell):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "site": "A",
            "day": "2020-01-15",
            "died": rng.choice(["0", "1"], ROW_COUNT),
            "extra": [make_cell(rng) for _ in range(ROW_COUNT)],
        }
    )
    tables = [Table.from_frame(frame, "cases.csv")]
    dictionary = draft_dictionary(tables, id=None, hospital="site", date="day", outcome="died")
    return dictionary.fields["extra"]


@pytest.mark.parametrize("separator", [";", ", ", " ", "|"])
def test_lists_of_diagnosis_codes_are_stored_as_text(separator):
    def make_cell(rng):
        return separator.join(
            f"I{code / 10}" for code in rng.integers(100, 999, rng.integers(1, 6))
        )

    assert draft_field(make_cell).type == "text"


def test_lists_of_recurring_terms_are_stored_as_text():
    assert draft_field(lambda rng: ";".join(rng.choice(TERMS, rng.integers(1, 5)))).type == "text"


@pytest.mark.parametrize(
    "make_cell",
    [
        lambda rng: ", ".join(rng.choice(TERMS, 2)),
        lambda rng: ", ".join(
            [f"{rng.integers(99)} {rng.choice(TERMS)} Road", "Leeds", "UK"][: rng.integers(1, 4)]
        ),
        lambda rng: "; ".join(" ".join(rng.choice(TERMS, 3)) for _ in range(rng.integers(1, 4))),
        lambda rng: f"K{rng.integers(99_999)}",
    ],
    ids=["surname and forename", "address", "sentences", "record number"],
)
def test_other_delimited_text_is_not_stored(make_cell):
    assert draft_field(make_cell).type == "identifier"


@pytest.mark.parametrize(
    ("header", "expected_phase"),
    [
        ("icu_beds", None),
        ("ITU bed count", None),
        ("ICUNurses", None),
        ("icu_bed_days", "post"),
        ("icu_hours", "post"),
        ("postop_vital_capacity", "post"),
    ],
)
def test_unit_capacity_is_not_taken_for_a_stay_in_the_unit(header, expected_phase):
    assert infer_phase_from_header(split_header_words(header)) == expected_phase
