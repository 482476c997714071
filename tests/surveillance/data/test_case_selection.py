from datetime import date

import numpy as np

from monitoring.domain.findings import FindingKind
from tests.surveillance.data_factories import get_alarm_keys, make_clean_cases, run_data_monitor
from tests.surveillance.factories import START, make_since_mask

HOSPITALS = [f"H{number:02}" for number in range(1, 11)]


def decline_riskiest_cases(cases, hospital):
    mask = make_since_mask(cases, START, hospital)
    return cases[~(mask & (cases["risk"] > np.quantile(cases["risk"][mask], 0.85)))]


def list_alarm_kinds(cases, hospital, **options):
    alarm_keys = get_alarm_keys(run_data_monitor(cases, **options))
    return [kind for kind, code, _ in alarm_keys if code == hospital]


def test_declining_riskiest_patients_is_named_as_selection_and_not_coding():
    kinds = [
        list_alarm_kinds(decline_riskiest_cases(make_clean_cases(), code), code)
        for code in HOSPITALS
    ]
    assert kinds.count(["case-selection"]) >= 9


def test_recoding_that_lowers_risks_is_not_named_as_selection():
    def recode_as_elective(cases, hospital):
        mask = make_since_mask(cases, START, hospital) & (cases["urgency"] != "elective")
        cases.loc[mask, "risk"] /= np.where(cases["urgency"][mask] == "urgent", 2, 8)
        cases.loc[mask, "urgency"] = "elective"
        return cases

    kinds = [
        list_alarm_kinds(recode_as_elective(make_clean_cases(), code), code) for code in HOSPITALS
    ]
    assert kinds.count([FindingKind.CODING]) >= 9


def test_summary_gives_risk_and_volume_and_resolving_accepts_the_case_mix():
    cases = decline_riskiest_cases(make_clean_cases(), "H03")
    (finding,) = (finding for finding in run_data_monitor(cases) if finding.hospital == "H03")
    assert finding.since == START
    assert f"{make_since_mask(cases, START, 'H03').sum()} in all" in finding.summary
    assert 0.75 < finding.evidence.case_count / finding.evidence.expected_case_count < 0.95
    restarts = {finding.incident_key: date(2018, 6, 30)}
    assert list_alarm_kinds(cases, "H03", restarts=restarts) == []
