"""Repeats, corrections, late outcomes, withdrawals and erasure."""

import random
from collections import Counter
from datetime import date, timedelta

import pytest

from monitoring.domain.errors import Refusal
from monitoring.intake import archive, decisions, erasure, inbox, withdrawal
from monitoring.store import batches, cases
from monitoring.store.schema.cases import labels
from tests.intake.harness import RECEIVED_ON, IntakeHarness, format_csv, make_case, make_dictionary

LATER_DATE = RECEIVED_ON + timedelta(days=30)


def format_utf16_csv(rows):
    return format_csv(rows, delimiter=";").encode("utf-16")


def test_duplicate_rows_are_counted_once_and_reported(registry):
    receipt = registry.submit_content([make_case("1"), make_case("2", died=1)] * 2)
    assert registry.get_values("died") == {"1": 0, "2": 1}
    assert "2 duplicated in the file and counted once" in receipt.summary


def test_renamed_duplicate_file_is_counted_once_and_reported(registry):
    registry.submit_content([make_case("1")])
    identical_result = registry.submit_content([make_case("1")])
    reencoded_result = registry.submit_content(format_utf16_csv([make_case("1")]))
    assert "already received as batch 1, so it is counted once" in identical_result.summary
    assert "1 already stored and counted once" in reencoded_result.summary
    assert len(registry.export_cases()) == 1


def test_an_old_file_does_not_undo_a_correction_until_confirmed(backend_registry):
    registry, original_rows = backend_registry, [make_case("1"), make_case("2"), make_case("3")]
    registry.submit_content(original_rows)
    registry.submit_content([make_case("1", died=1), make_case("2", died=1)])
    assert registry.submit_content(original_rows).state == "repeat"
    receipt = registry.submit_content(format_utf16_csv(original_rows))
    assert registry.get_issue_locations(receipt, "held") == [("", [2, 3])]
    assert registry.get_values("died") == {"1": 1, "2": 1, "3": 0}
    decisions.confirm_held_rows(registry.store, receipt.batch, LATER_DATE, "operator", [3])
    decisions.discard_held_rows(registry.store, receipt.batch, LATER_DATE, "operator")
    assert registry.get_values("died") == {"1": 1, "2": 0, "3": 0}
    with pytest.raises(Refusal, match="no rows waiting"):
        decisions.confirm_held_rows(registry.store, receipt.batch, LATER_DATE, "operator")


def test_an_old_file_saved_with_fewer_decimals_does_not_undo_a_correction(registry):
    registry.submit_content([make_case("1", risk=0.027349)])
    registry.submit_content("op,site,died\n1,A,1\n")
    assert registry.submit_content([make_case("1", risk="2.73%")]).counts["held"] == 1
    assert registry.get_values("died") == {"1": 1}


def test_retracted_death_is_flagged(registry):
    registry.submit_content([make_case("1", died=1), make_case("2")])
    receipt = registry.submit_content([make_case("1"), make_case("2", died=1)])
    assert registry.get_issue_locations(receipt, "noted") == [("died", [2])]
    assert receipt.needs_attention
    assert "1 row to check" in receipt.summary


def test_id_reused_for_another_patient_is_held(registry):
    registry.submit_content([make_case("1", died=1)])
    other_case = make_case("1", day="2019-09-01", age=50, height=160, risk=0.01)
    assert registry.submit_content([other_case]).counts["held"] == 1
    assert registry.get_values("died") == {"1": 1}


def test_row_without_leading_zeros_or_time_matches_stored_case(registry):
    registry.submit_content([make_case("0042", site="007", day="2019-03-15 09:30:15")])
    receipt = registry.submit_content([make_case("42", site="7", day="15/03/2019", died=1)])
    assert receipt.counts["corrected"] == 1
    rows = registry.export_cases()[["op", "site", "day", "died"]].to_numpy().tolist()
    assert rows == [["0042", "007", "2019-03-15T09:30:15", 1]]


def test_outcome_only_file_updates_stored_cases(registry):
    operations = [make_case(str(n), age=40 + n, died="") for n in range(3)]
    registry.submit_content(operations)
    registry.record_run(RECEIVED_ON)
    receipt = registry.submit_content("op,site,died\n0,A,1\n1,A,0\n99,A,1\n", LATER_DATE)
    assert registry.get_issue_locations(receipt, "not stored") == [("op", [4])]
    registry.submit_content(format_utf16_csv(operations), LATER_DATE)
    assert registry.get_values("died") == {"0": 1, "1": 0, "2": None}
    assert registry.get_values("age") == {"0": 40, "1": 41, "2": 42}
    assert registry.get_values("died", as_of=RECEIVED_ON) == {"0": None, "1": None, "2": None}


def test_an_outcome_sent_before_its_operation_can_be_sent_again(registry):
    outcomes = "op,site,died\n1,A,1\n"
    assert registry.submit_content(outcomes).needs_attention
    registry.submit_content([make_case("1", died="")])
    registry.submit_content(outcomes)
    assert registry.get_values("died") == {"1": 1}


def test_history_is_available_from_operation_date_and_late_rows_from_receipt(registry):
    registry.submit_content([make_case("1")])
    registry.record_run(RECEIVED_ON)
    registry.submit_content([make_case("2")], LATER_DATE)
    days = [date(2019, 3, 14), date(2019, 3, 15), RECEIVED_ON, LATER_DATE]
    assert [len(registry.export_cases(as_of)) for as_of in days] == [0, 1, 1, 2]


def test_ids_reused_in_another_year_do_not_overwrite_cases(registry):
    registry.submit_content([make_case(str(n), died=1) for n in range(6)])
    receipt = registry.submit_content([make_case(str(n), day="2020-03-15") for n in range(6)])
    assert receipt.counts["held"] == 6
    assert registry.export_cases()["died"].sum() == 6


def test_reoperation_is_separate_case_and_patient_id_is_not_stored(tmp_path):
    registry = IntakeHarness(tmp_path, make_dictionary(operation_id=None, patient_id="op"))
    times = ["2019-03-15 09:00", "2019-03-15 21:00", "2019-04-20 09:00"]
    registry.submit_content([make_case("PATIENT77", day=time) for time in times])
    registry.submit_content([make_case("PATIENT77", day="2019-04-20", died=1)])
    assert registry.export_cases()["died"].tolist() == [0, 0, 1]
    assert b"patient77" not in registry.read_workspace_bytes().lower()
    with pytest.raises(Refusal, match="several operations"):
        decisions.withdraw_case(registry.store, "A", "PATIENT77", LATER_DATE, "operator")
    decisions.withdraw_case(
        registry.store, "A", "PATIENT77", LATER_DATE, "operator", date(2019, 4, 20)
    )
    assert len(registry.export_cases()) == 2
    erasure.erase_case(registry.store, "A", "PATIENT77", LATER_DATE, "operator", "R1")
    assert registry.count_states().total() == 0


def test_file_is_reparsed_after_dictionary_change(registry):
    rows = [make_case("1", urgency="Soonish", weight=80)]
    registry.submit_content(rows)
    urgency = {"type": "category", "levels": {"Urgent": ["Soonish"]}}
    derived_field = {"type": "boolean", "derive": "age > 65"}
    fields = {"urgency": urgency, "weight": {"type": "number"}, "older": derived_field}
    registry.replace_dictionary(make_dictionary(fields))
    assert (registry.get_values("weight"), registry.get_values("older")) == ({"1": None}, {"1": 1})
    assert registry.submit_content(rows).counts["corrected"] == 1
    assert (registry.get_values("weight"), registry.get_values("urgency")) == (
        {"1": 80},
        {"1": "Urgent"},
    )


def test_reparsed_old_file_does_not_revert_correction(registry):
    rows = [make_case("1", weight=80)]
    registry.submit_content(rows)
    registry.submit_content([make_case("1", died=1)])
    registry.replace_dictionary(make_dictionary({"weight": {"type": "number"}}))
    assert registry.submit_content(rows).counts["held"] == 1
    assert registry.get_values("died") == {"1": 1}


def test_withdrawing_batch_restores_previous_revisions(backend_registry):
    registry = backend_registry
    registry.submit_content([make_case("1", died=1), make_case("2")])
    wrong_batch = registry.submit_content(
        [make_case("1", urgency="Urgent"), make_case("2", age=50), make_case("3")]
    )
    registry.submit_content([make_case("2", age=60)])
    result = withdrawal.withdraw_batch(registry.store, wrong_batch.batch, LATER_DATE, "operator")
    assert registry.get_values("died") == {"1": 1, "2": 0}
    assert registry.get_values("urgency") == {"1": "Elective", "2": "Elective"}
    assert registry.get_values("age") == {"1": 70, "2": 60}
    withdrawal.withdraw_batch(registry.store, result.batch, LATER_DATE, "operator")
    assert registry.get_values("died") == {"1": 0, "2": 0, "3": 0}


def test_erased_case_leaves_only_audit_record_and_cannot_be_resubmitted(backend_registry):
    registry, rows = backend_registry, [make_case("FORGET-ME", died=1), make_case("2")]
    (registry.workspace.inbox_directory / "march.csv").write_text(format_csv(rows))
    (registry.workspace.inbox_directory / "april.csv").write_text(format_csv([make_case("3")]))
    inbox.ingest_pending_files(registry.store, RECEIVED_ON)
    registry.record_run(RECEIVED_ON)
    registry.submit_content([make_case("FORGET-ME", age=71)], LATER_DATE)
    record = erasure.erase_case(registry.store, "A", "FORGET-ME", LATER_DATE, "dpo", "R1")
    assert b"FORGET-ME" not in registry.read_workspace_bytes()
    for name, content in {
        "same.csv": format_csv(rows).encode(),
        "new.csv": format_utf16_csv(rows),
    }.items():
        (registry.workspace.inbox_directory / name).write_bytes(content)
    inbox.ingest_pending_files(registry.store, LATER_DATE)
    assert (
        set(registry.get_values("died"))
        == set(registry.get_values("died", RECEIVED_ON))
        == {"2", "3"}
    )
    assert b"FORGET-ME" not in registry.read_workspace_bytes()
    assert len(archive.list_archived_files(registry.workspace)) == 4
    with registry.store.begin_read() as db:
        assert (
            batches.get_batch(db, record.batch).summary
            == "erased 1 case on request R1; rewrote 1 kept file"
        )


def test_erasure_removes_category_labels_unique_to_the_case(backend_registry):
    registry = backend_registry
    registry.replace_dictionary(make_dictionary({"ward": {"type": "category", "new_levels": True}}))
    unique_label_row = make_case("1", ward="Moved for Mrs Quixote")
    shared_label_row = make_case("2", ward="North")
    registry.submit_content([unique_label_row, shared_label_row, make_case("3", ward="North")])
    registry.submit_content([unique_label_row | {"ward": "Quixote, bed 4"}])
    for op in "12":
        erasure.erase_case(registry.store, "A", op, LATER_DATE, "dpo", "R1")
    registry.submit_content(
        [unique_label_row, make_case("4", ward="South"), make_case("5", ward="East")], LATER_DATE
    )

    assert registry.get_values("ward") == {"3": "North", "4": "South", "5": "East"}
    with registry.store.begin_read() as db:
        assert "Quixote" not in str(db.execute(labels.select()).all())
    assert b"Quixote" not in registry.read_workspace_bytes()


class ResubmissionModel:
    """A reference model of resubmission. A version is (day, age, died), or None."""

    def __init__(self):
        self.versions, self.held_versions, self.erased_keys, self.files = {}, {}, set(), set()
        self.retraction_counts = Counter()  # by hospital, of those applied without a decision

    def receive_file(self, batch, versions):
        deaths = {key for key, (_, _, died) in self.get_current_versions().items() if died}
        retracted_keys = [
            key for key, (_, _, died) in versions.items() if key in deaths and not died
        ]
        counts = self.retraction_counts + Counter(site for site, _ in retracted_keys)
        for key, version in versions.items():
            history, site = self.versions.get(key, []), key[0]
            if key in self.erased_keys or version in history[-1:]:
                continue
            is_bulk_retraction = key in retracted_keys and counts[site] >= 3
            if is_bulk_retraction or (history and (version in history or history[-1] is None)):
                if version not in self.held_versions.setdefault(key, {}).values():
                    self.held_versions[key][batch] = version
            else:
                self.append_version(key, version)
                self.retraction_counts[site] += key in retracted_keys

    def append_version(self, key, version):
        self.versions.setdefault(key, []).append(version)
        self.held_versions.pop(key, None)

    def apply_decision(self, batch, is_confirmed):
        for key, versions_by_batch in list(self.held_versions.items()):
            if (version := versions_by_batch.pop(batch, None)) and is_confirmed:
                self.append_version(key, version)

    def erase_case(self, key):
        self.append_version(key, None)
        self.erased_keys.add(key)

    def get_current_versions(self):
        return {key: history[-1] for key, history in self.versions.items() if history[-1]}

    def get_held_batches(self):
        return sorted({batch for held in self.held_versions.values() for batch in held})


def submit_random_file(rng, registry, model, files, today):
    if files and rng.random() < 0.4:
        versions = rng.choice(files)
    else:
        keys = rng.sample([(site, op) for site in "AB" for op in "123"], rng.randint(1, 4))
        choices = (["2019-03-15", "2019-04-02"], [60, 70], [0, 1])
        versions = {key: tuple(map(rng.choice, choices)) for key in keys}
    files.append(versions)
    rows = [
        make_case(op, site=site, day=day, age=age, died=died)
        for (site, op), (day, age, died) in versions.items()
    ]
    content = rng.choice([format_csv, format_utf16_csv])(rows * rng.randint(1, 2))
    receipt = registry.submit_content(content, today)
    assert (receipt.state == "repeat") == (content in model.files)
    if content not in model.files:
        model.files.add(content)
        model.receive_file(receipt.batch, versions)


def get_stored_versions(registry, as_of=None):
    rows = registry.export_cases(as_of)[["site", "op", "day", "age", "died"]].to_numpy().tolist()
    by_key = {(site, op): tuple(version) for site, op, *version in rows}
    assert len(by_key) == len(rows)
    return by_key


@pytest.mark.parametrize("seed", range(2))
def test_random_operations_match_reference_model_at_every_as_of_date(backend_registry, seed):
    registry = backend_registry
    model = ResubmissionModel()
    rng = random.Random(seed)
    files = []
    snapshots = {}
    for step in range(30):
        today, random_value = RECEIVED_ON + timedelta(days=step), rng.random()
        if random_value < 0.2 and (held_batches := model.get_held_batches()):
            batch, is_confirmed = rng.choice(held_batches), random_value < 0.13
            apply_decision = (
                decisions.confirm_held_rows if is_confirmed else decisions.discard_held_rows
            )
            apply_decision(registry.store, batch, today, "operator")
            model.apply_decision(batch, is_confirmed)
        elif random_value > 0.97 and model.get_current_versions():
            model.erase_case(key := rng.choice(sorted(model.get_current_versions())))
            erasure.erase_case(registry.store, *key, today, "operator", "R1")
        elif random_value > 0.88 and model.get_current_versions():
            model.append_version(key := rng.choice(sorted(model.get_current_versions())), None)
            decisions.withdraw_case(registry.store, *key, today, "operator")
        else:
            submit_random_file(rng, registry, model, files, today)
        assert get_stored_versions(registry) == model.get_current_versions()
        with registry.store.begin_read() as db:
            assert list(cases.get_held_line_numbers(db)) == model.get_held_batches()
        if rng.random() < 0.3:
            registry.record_run(today)
            snapshots[today] = model.get_current_versions()
    for day, snapshot in snapshots.items():
        assert get_stored_versions(registry, day) == {
            k: v for k, v in snapshot.items() if k not in model.erased_keys
        }
