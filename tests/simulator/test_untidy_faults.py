from datetime import date

import pytest

from monitoring import simulator as sim
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.workspace import PROFILES_DIRECTORY
from monitoring.intake.validation.cleaning import clean_table

START = date(2017, 1, 1)


def test_specialist_and_random_blanks_reach_their_shares_at_one_hospital_only():
    faults = [
        sim.Specialist(hospital="H02", start=START),
        sim.MissingOutcomes(hospital="H02", start=START),
    ]
    registry = sim.simulate(operations=20_000, hospitals=3, faults=faults)
    dictionary = Dictionary.from_file(PROFILES_DIRECTORY / "nacsa" / "dictionary.toml")
    result = clean_table(registry.export, dictionary)
    truth = registry.truth.iloc[result.source_rows].reset_index(drop=True)
    is_affected = (truth["hospital"] == "H02") & (truth["date"] >= str(START))
    is_aortic = result.cases["procedure_group"] == "Aortic"
    is_blank = result.cases[dictionary.outcomes["death"].field].isna()

    assert is_aortic[is_affected].mean() == pytest.approx(0.5, abs=0.01)
    assert is_aortic[~is_affected].mean() < 0.15
    assert is_blank[is_affected].mean() == pytest.approx(0.25, abs=0.04)
    assert is_blank[is_affected & (truth["death"] == 1)].mean() == pytest.approx(0.25, abs=0.12)
    assert is_blank[~is_affected].mean() < 0.01
