import pytest

from monitoring.domain.errors import Refusal
from tests.intake.test_dictionary_draft import make_draft, make_table


def test_draft_names_every_absent_column_in_one_error():
    with pytest.raises(Refusal, match="no columns named centre, euroscore, frailty:"):
        make_draft(make_table(), hospital="centre", risk="euroscore", predictors=["frailty"])


def test_draft_finds_columns_in_any_case():
    assert make_draft(make_table(), hospital="SITE").hospital == "site"
