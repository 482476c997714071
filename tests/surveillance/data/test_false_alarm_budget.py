"""False alarm rates with no injected fault.

benchmarks/data_faults.py has the long runs.
"""

import numpy as np
import pytest

from benchmarks import data_faults, registries
from monitoring.domain.findings import Severity
from monitoring.domain.settings import Settings
from monitoring.surveillance.simulation import MonitoringSimulation, count_alarms
from tests.cohorts import make_cases, make_cohort


def replay_trial(trial):
    cohort = trial.draw_outcomes(np.random.default_rng(0))
    return list(data_faults.replay_data_monitor(trial, cohort, trial.monitored_months))


@pytest.mark.parametrize(("hospitals", "cases", "runs"), [(5, 11_000, 6), (1000, 150_000, 1)])
def test_clean_registries_raise_no_alarm(hospitals, cases, runs):
    for seed in range(runs):
        trial = MonitoringSimulation(
            make_cohort(make_cases(cases, hospitals, seed=seed)), {}, Settings()
        )
        assert count_alarms(replay_trial(trial)).total() == 0


@pytest.mark.usefixtures("shared_data")
def test_real_surgeons_raise_one_alarm_for_each_real_change():
    monthly_findings = replay_trial(data_faults.load_surgeon_trial())
    alarms = {
        (finding.hospital, finding.subject)
        for findings in monthly_findings
        for finding in findings
        if finding.severity is Severity.ALARM
    }
    # Surgeon 2 stops permanently, and surgeon 7's mean Parsonnet score nearly doubles.
    assert alarms == {("2", "submission 1996-08"), ("7", "risk")}
    assert count_alarms(monthly_findings).total() == 2
    assert (
        len(
            {
                finding.incident_key
                for findings in monthly_findings
                for finding in findings
                if finding.hospital == "2"
            }
        )
        == 1
    )


@pytest.mark.usefixtures("shared_data")
def test_the_stroke_trials_real_recruitment_raises_at_most_one_alarm():
    assert count_alarms(replay_trial(registries.load_stroke_trial())).total() <= 1
