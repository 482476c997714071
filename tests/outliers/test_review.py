"""A review from opening to sign-off, on a workspace."""

import io
from dataclasses import replace
from datetime import date, datetime, time, timedelta

import pandas as pd
import pytest

from monitoring.domain.errors import ConfigurationError, InputError, Refusal
from monitoring.domain.settings import Settings
from monitoring.domain.settings.outliers import ReviewStage
from monitoring.outliers.annual_report import build_public_table
from monitoring.outliers.letters import get_entry_path
from monitoring.outliers.reminders import send_reminders
from monitoring.pipeline import outlier_review
from monitoring.pipeline.runner import run_pipeline
from monitoring.store.database import Store
from tests.commands import run_cli
from tests.outliers import factories
from tests.outliers.factories import ABSENT, END, HIGH, LOW, MISCODED, OUTLIER_CODES, SMALL, START
from tests.renames import rename_hospitals
from tests.reports.factories import extract_page_text, read_directory_files, run_monitoring
from tests.web.factories import submit_cases


def run_command(store, *arguments):
    return run_cli(*arguments, "-w", store.workspace.root).stdout


def read_table(store, *arguments):
    return pd.read_csv(io.StringIO(run_command(store, *arguments, "--csv")), index_col="hospital")


def override_settings(store, **overrides):
    settings = Settings.model_validate(store.workspace.settings.model_dump() | overrides)
    return Store(replace(store.workspace, settings=settings))


def test_opening_registers_each_outlier_once_with_the_counts_of_compare(store):
    for _ in range(2):
        register = read_table(store, "outliers", "open", "--from", START, "--to", END)
    assert register["result"].to_dict() == {
        MISCODED: "alarm level",
        HIGH: "alarm level",
        LOW: "positive outlier",
        ABSENT: "non-participation",
    }
    assert set(register[["review", "stage", "owner"]].itertuples(index=False)) == {
        (1, "notification", "operator")
    }
    pd.testing.assert_frame_equal(read_table(store, "outliers", "list"), register)
    columns = ["n", "observed", "expected", "oe", "oe_low", "oe_high"]
    pd.testing.assert_frame_equal(
        read_table(store, "outliers", "show", 1)[columns],
        read_table(store, "compare", "--from", START, "--to", END)[columns],
    )
    assert "Draft, not yet issued" in run_command(store, "outliers", "show", 1, HIGH)


def test_listed_hospital_with_no_cases_is_a_non_participant_while_open(store):
    hospitals = {"NEVER": {}, "CLOSED": {"closed": date(2016, 5, 1)}}
    hospitals["LATER"] = {"opened": date(2018, 2, 1)}
    results = factories.open_review(override_settings(store, hospitals=hospitals)).analysis.results
    assert results["result"].filter(items=hospitals).to_dict() == {"NEVER": "non-participation"}


def test_unusable_period_is_refused(store):
    with pytest.raises(InputError, match="follow-up to 2018-03-31 was not complete"):
        factories.open_review(store, end=factories.AS_OF)
    with pytest.raises(InputError, match="fewer than two hospitals"):
        factories.open_review(store, date(2010, 1, 1), date(2010, 12, 31))
    submit_cases(store, factories.get_corrections(), "corrections.csv")
    with pytest.raises(Refusal, match="not monitored yet"):
        factories.open_review(store)


def test_stages_cannot_be_skipped(store):
    factories.open_review(store)
    with pytest.raises(InputError, match="complete that before deciding"):
        factories.complete_stage(store, LOW, decision=ReviewStage.CONFIRMED)
    with pytest.raises(Refusal, match="need a decision before sign-off"):
        outlier_review.sign_off_review(store, 1, "olive")
    factories.complete_stage(store, LOW)
    with pytest.raises(Refusal, match="at the data-check stage: read it again"):
        factories.complete_stage(store, LOW, seen_stage=ReviewStage.NOTIFICATION)
    with pytest.raises(InputError, match="needs a note"):
        factories.complete_stage(store, LOW, note=" ")
    factories.advance_to_decision(store, LOW)
    with pytest.raises(InputError, match="name the independent source"):
        factories.complete_stage(store, LOW, decision=ReviewStage.CONFIRMED)
    run_command(store, "outliers", "close", 1, "--cancel")
    with pytest.raises(Refusal, match="is cancelled"):
        factories.complete_stage(store, HIGH)
    assert factories.open_review(store).review.id == 2


def test_public_table_names_only_confirmed_outliers_and_suppresses_small_counts(store):
    factories.open_review(store)
    factories.decide_outliers(store, [LOW, HIGH], decision=ReviewStage.DISMISSED)
    table = build_public_table(factories.load_record(store)).set_index("hospital")
    assert table["result"][[LOW, HIGH, SMALL, ABSENT]].tolist() == [
        "data incomplete",
        "beyond the limit, but not confirmed on review",
        "too few to publish",
        "data incomplete",
    ]
    assert table.loc[[LOW, SMALL, ABSENT]].drop(columns="result").isna().all(axis=None)
    assert table.loc[HIGH, "observed"] == 75  # 73, rounded


def test_sign_off_is_frozen_against_later_data_and_settings(store, tmp_path):
    factories.open_review(store)
    factories.decide_outliers(store, OUTLIER_CODES)
    directory = outlier_review.sign_off_review(store, 1, "olive")
    public_text = extract_page_text(directory / "public" / "public.html")
    for text in (f"{HIGH} Higher than", f"{LOW} Lower than", f"{ABSENT} Did not take part"):
        assert text in public_text
    assert "olive" not in public_text

    factories.apply_corrections(store, factories.get_corrections())
    settings_path = store.workspace.root / "riskwatch.toml"
    with settings_path.open("a") as file:
        file.write("[reports]\nsmallest_public_count = 50\n[outliers]\nalarm_limit = 0.99\n")
    run_command(store, "outliers", "show", 1, "--out", tmp_path / "rebuilt")
    assert read_directory_files(tmp_path / "rebuilt") == read_directory_files(directory)
    observed_counts = (
        read_table(store, *arguments).loc[MISCODED, "observed"]
        for arguments in (["outliers", "show", 1], ["compare", "--from", START, "--to", END])
    )
    assert list(observed_counts) == [73, 36]
    with pytest.raises(Refusal, match="is signed off"):
        factories.complete_stage(store, HIGH)

    # In four months, HIGH's excess reaches only the alert limit.
    later_record = factories.open_review(store, date(2017, 10, 1), date(2018, 1, 31))
    assert later_record.entries[HIGH].result == "repeat alert level"


def test_erasure_removes_a_reviews_note_from_its_signed_off_report(store):
    factories.open_review(store)
    factories.advance_to_decision(store, HIGH)
    decision = {"decision": ReviewStage.CONFIRMED, "checked_against": "Death register"}
    factories.complete_stage(store, HIGH, note="Mr Quixote's death was avoidable.", **decision)
    factories.decide_outliers(store, [code for code in OUTLIER_CODES if code != HIGH])
    report_path = outlier_review.sign_off_review(store, 1, "olive") / "annual.html"
    assert "Quixote" in report_path.read_text()
    case = factories.generate_cases().query("site == @HIGH")["op"].iloc[0]
    run_command(store, "cases", "erase", HIGH, case, "--reference=R1", "--mention=Quixote", "--yes")
    assert "erased on request" in report_path.read_text()
    assert not any(
        b"Quixote" in content for content in read_directory_files(store.workspace.root).values()
    )


def test_sign_off_is_refused_if_late_data_change_a_result(store):
    factories.open_review(store)
    factories.decide_outliers(store, OUTLIER_CODES)
    late_deaths = factories.generate_cases().query("site == 'A' and '2017' <= day < '2017-02-20'")
    corrections = [
        factories.get_corrections(),
        late_deaths.assign(died=1).drop(columns="true_died"),
    ]
    factories.apply_corrections(store, pd.concat(corrections))
    with pytest.raises(Refusal, match="the latest data changed the results"):
        outlier_review.sign_off_review(store, 1, "olive")
    record = factories.load_record(store)
    assert {code: record.entries[code].stage for code in record.pending_hospitals} == {
        MISCODED: "decision",
        "A": "notification",
    }
    with pytest.raises(InputError, match="can only be dismissed"):
        factories.complete_stage(store, MISCODED, decision=ReviewStage.CONFIRMED)


def test_hospital_that_stops_being_an_outlier_before_notification_is_dismissed(store):
    factories.open_review(store)
    factories.apply_corrections(store, factories.get_corrections())
    factories.advance_to_decision(store, HIGH)
    entry = factories.load_record(store).entries[MISCODED]
    assert (entry.stage, entry.is_notified, entry.last_event.letter) == ("dismissed", False, "")


def set_former_codes(store, *former_codes):
    """Give `former_codes` the code NEW, and return the store after a run."""
    store = rename_hospitals(store, "NEW", former_codes)
    run_pipeline(store, factories.AS_OF, live=False, reports=False)
    return store


def test_renamed_hospital_keeps_its_entry_and_its_lead_keeps_access(store, portal):
    factories.open_review(store)
    for _ in range(2):
        factories.complete_stage(store, MISCODED)
    store = set_former_codes(store, MISCODED)
    lead, letter_path = portal.create_session_client("lead"), get_entry_path(1, MISCODED)
    assert lead.get(letter_path).status_code == 200
    entry = factories.complete_stage(store, MISCODED)
    assert (entry.hospital, entry.result, entry.stage) == ("NEW", "alarm level", "response")
    assert set(factories.load_record(store).entries) == {"NEW", HIGH, LOW, ABSENT}
    assert lead.get(letter_path).status_code == 200


def test_merger_with_a_dismissed_hospital_keeps_the_pending_stage(store):
    factories.open_review(store)
    factories.complete_stage(store, HIGH)
    factories.decide_outliers(store, [MISCODED], decision=ReviewStage.DISMISSED)
    store = set_former_codes(store, HIGH, MISCODED)
    factories.advance_to_decision(store, LOW)
    entry = factories.load_record(store).entries["NEW"]
    assert (entry.result, entry.stage) == ("alarm level", "data-check")


def test_reanalysis_waits_for_held_corrections(store):
    factories.open_review(store)
    for _ in range(2):
        factories.complete_stage(store, MISCODED)
    run_monitoring(store, factories.get_corrections().assign(age=30, risk=0.5), factories.AS_OF)
    with pytest.raises(Refusal, match="has held rows"):
        factories.complete_stage(store, MISCODED)


def test_letter_uses_the_edited_template_and_is_kept_as_issued(store):
    factories.open_review(store)
    path = store.workspace.root / "letters.toml"
    template = path.read_text()
    path.write_text(template.replace("To the quality lead,", "Dear $colleague at"))
    with pytest.raises(ConfigurationError, match=r"no placeholder \$colleague"):
        factories.complete_stage(store, HIGH)
    path.write_text(template.replace("To the quality lead,", "Dear colleague at"))
    factories.complete_stage(store, HIGH, note="It costs $due.")
    path.unlink()
    history = run_command(store, "outliers", "show", 1, HIGH)
    for text in ("Dear colleague at ZEBRA", "73 events were observed", "It costs $due."):
        assert text in history


def test_reminders_reach_each_owner_once_and_are_retried(store, webhook):
    factories.open_review(store)
    factories.decide_outliers(store, [LOW, ABSENT, MISCODED])
    routes = {"operator": webhook.get_route_url(), "leads": {HIGH: webhook.get_route_url("lead")}}
    store = override_settings(store, alerts=routes)
    entry = factories.complete_stage(store, HIGH)
    assert len(webhook.received_messages) == 1
    assert "alarm level" not in str(webhook.received_messages)

    def count_reminders(day, hour=9):
        return send_reminders(store, datetime.combine(day, time(hour)))

    warning_date = entry.review.policy.add_working_days(entry.due, -3)
    assert count_reminders(warning_date - timedelta(days=1)) == 0
    webhook.status_code = 500
    assert count_reminders(warning_date) == 0
    webhook.status_code = 200
    assert [count_reminders(warning_date, hour) for hour in (9, 10, 11)] == [0, 1, 0]
    overdue_counts = [count_reminders(entry.due + timedelta(days=days)) for days in (0, 1, 7, 8)]
    assert overdue_counts == [0, 2, 0, 2]  # the lead and the operator, weekly
