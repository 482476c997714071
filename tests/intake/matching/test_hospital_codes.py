"""Unknown hospital codes, and the former codes of renamed or merged hospitals."""

from datetime import timedelta

import pytest

from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.settings import Settings
from monitoring.intake import decisions, erasure
from monitoring.intake.held_rows import list_held_rows
from monitoring.intake.withdrawal import withdraw_batch
from tests.intake.harness import RECEIVED_ON, IntakeHarness, make_case, make_dictionary

LATER_DATE = RECEIVED_ON + timedelta(days=30)


def make_cases(site, count, day="2019-03-15"):
    return [make_case(f"{day}-{n}", site=site, day=day, age=20 + n) for n in range(count)]


def count_cases(registry, as_of=None):
    return registry.export_cases(as_of)["site"].astype(str).value_counts().to_dict()


def set_former_codes(registry, code, *former_codes):
    registry.replace_settings(hospitals={code: {"former_codes": former_codes}})


@pytest.fixture
def established_registry(registry):
    registry.submit_content(make_cases("H02", 60) + make_cases("H07", 60))
    return registry


@pytest.mark.parametrize(("code", "likely_code"), [("H7", "H07"), ("HO2", "H02"), ("H-07", "H07")])
def test_mistyped_code_is_held_with_the_likely_code(established_registry, code, likely_code):
    registry = established_registry
    for day in ("2019-04-15", "2019-05-15"):  # holding it once does not make it known
        batch_result = registry.submit_content(make_cases(code, 2, day))
        row, _ = list_held_rows(registry.store, batch_result.batch)
        assert row.reasons[0].endswith(f"probably {likely_code}")
    assert count_cases(registry) == {"H02": 60, "H07": 60}


def test_new_hospital_needs_one_confirmation_and_withdrawal_forgets_it(established_registry):
    registry = established_registry
    registry.record_run(RECEIVED_ON)
    first_batch = registry.submit_content(make_cases("NEW", 3, "2019-04-15"))
    assert [row.is_new_case for row in list_held_rows(registry.store, 2)] == [True] * 3
    decisions.confirm_held_rows(registry.store, first_batch.batch, RECEIVED_ON, "operator")
    second_batch = registry.submit_content(make_cases("NEW", 1, "2019-05-15"))
    assert count_cases(registry)["NEW"] == 4
    for batch_result in (first_batch, second_batch):
        withdraw_batch(registry.store, batch_result.batch, RECEIVED_ON, "operator")
    assert registry.submit_content(make_cases("NEW", 1, "2019-06-15")).is_wholly_held


def test_first_load_configured_hospital_and_whole_month_are_not_held(established_registry):
    registry = established_registry
    assert registry.submit_content(make_cases("H08", 2)).counts["new"] == 2
    registry.record_run(RECEIVED_ON)
    registry.replace_settings(hospitals={"H09": {}})
    assert registry.submit_content(make_cases("H09", 2) + make_cases("H10", 40)).counts["new"] == 42


@pytest.mark.parametrize(
    "id_settings", [{}, {"operation_id": None, "patient_id": "op"}, {"operation_id": None}], ids=str
)
def test_cases_resent_under_new_code_are_not_duplicated(tmp_path, id_settings):
    registry = IntakeHarness(tmp_path, make_dictionary(**id_settings))
    registry.submit_content(make_cases("OLD", 3))
    registry.record_run(RECEIVED_ON)
    set_former_codes(registry, "NEW", "OLD")
    batch_result = registry.submit_content(make_cases("NEW", 4), LATER_DATE)
    assert (batch_result.counts["unchanged"], batch_result.counts["new"]) == (3, 1)
    assert registry.submit_content(make_cases("OLD", 4), LATER_DATE).counts["unchanged"] == 4
    assert count_cases(registry) == {"NEW": 4}
    assert count_cases(registry, RECEIVED_ON) == {"OLD": 3}


def test_merged_hospitals_keep_their_cases_with_equal_ids(backend_registry):
    registry = backend_registry
    first, second = make_case("1"), make_case("1", site="B", day="2019-06-01", age=50)
    registry.submit_content([first, second, make_case("2")])
    set_former_codes(registry, "B", "A")
    registry.submit_content([first | {"site": "B", "died": 1}])
    registry.submit_content([make_case("2", site="B", day="2019-07-01", age=30)])
    table = registry.export_cases().sort_values(["op", "age"])
    assert table[["op", "site", "age", "died"]].to_numpy().tolist() == [
        ["1", "B", 50, 0],
        ["1", "B", 70, 1],
        ["2", "B", 30, 0],
        ["2", "B", 70, 0],
    ]
    assert registry.submit_content("op,site,died\n2,B,1\n").is_wholly_held
    assert registry.submit_content("op,site,died\n2,A,1\n").counts["corrected"] == 1
    with pytest.raises(InputError, match="several cases with that id"):
        decisions.withdraw_case(registry.store, "B", "1", LATER_DATE, "operator")


def test_erasure_covers_every_code_of_the_hospital(registry):
    registry.submit_content([make_case("1", site="OLD"), make_case("2", site="OLD", age=50)])
    set_former_codes(registry, "NEW", "OLD")
    registry.submit_content([make_case("1", site="NEW", died=1)])
    erasure.erase_case(registry.store, "NEW", "1", LATER_DATE, "dpo", "R1")
    assert registry.submit_content([make_case("1", site="NEW")]).counts["erased"] == 1
    assert set(registry.get_values("died")) == {"2"}


@pytest.mark.parametrize(
    ("hospitals", "message"),
    [
        ({"B": {"former_codes": ["A"]}, "A": {}}, r"remove \[hospitals.A\]"),
        ({"B": {"former_codes": ["A"]}, "C": {"former_codes": ["A"]}}, "both B and C"),
    ],
)
def test_contradictory_former_codes_are_refused(hospitals, message):
    with pytest.raises(Refusal, match=message):
        Settings.from_dict({"hospitals": hospitals}, "the settings")
