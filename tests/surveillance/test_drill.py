import numpy as np
import pytest

from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.errors import Refusal
from monitoring.domain.findings import Cause, Finding, FindingKind, Severity
from monitoring.domain.months import get_month
from monitoring.domain.settings import Settings
from monitoring.surveillance.assessment import ALL_STAGES
from monitoring.surveillance.drill import Drill
from monitoring.surveillance.simulation import (
    MonitoringSimulation,
    Replay,
    count_alarms,
    describe_delays,
)
from tests.cohorts import make_cases, make_cohort
from tests.commands import read_export, run_cli
from tests.pipeline import factories
from tests.surveillance.factories import START, make_since_mask, resample_outcomes

ALARM, WATCH = (
    [Finding(FindingKind.CALIBRATION, severity, "", model="risk")]
    for severity in (Severity.ALARM, Severity.WATCH)
)


@pytest.mark.parametrize(
    ("months", "count"),
    [
        ([WATCH, WATCH], 0),
        ([WATCH, ALARM, ALARM], 1),
        ([ALARM, [], [], ALARM], 1),
        ([ALARM, [], [], WATCH, [], [], ALARM], 1),
        ([ALARM, [], [], [], ALARM], 2),
    ],
)
def test_alarms_are_counted_once_for_each_incident(months, count):
    assert count_alarms(months).total() == count


def test_delays_are_described_by_their_median_and_its_interval():
    assert describe_delays(range(1, 21), 36) == "10.5 (6 to 15)"
    assert describe_delays([3, 4, np.inf], 36) == "4 (too few runs for an interval)"
    assert describe_delays([np.inf] * 10, 36) == "over 36"


def test_drill_has_no_false_model_alarms_and_detects_injected_faults():
    cases = make_cases(30_000, 6)
    # An uncorrected fault is resampled with the cases, but its alarm is not a false one.
    untargeted_hospital = cases[HOSPITAL].value_counts().index[1]
    cases.loc[cases[HOSPITAL] == untargeted_hospital, "creatinine"] /= 88.4
    # The drill must recalibrate the halved risks, or every run would raise an alarm.
    drill = Drill(make_cohort(cases.assign(risk=cases["risk"] / 2)), Settings())
    result = drill.run_simulation()
    assert result.false_alarms[Cause.MODEL] == result.false_alarms[Cause.DATA] == 0
    assert len(result.delays) == 14
    for name, delay in result.delays.items():
        if name.startswith("Should not alarm"):
            assert delay == np.inf, name
        else:
            assert 1 <= delay <= 30, name


def test_forked_replay_equals_a_replay_from_the_start():
    cases = make_cases(6_000, 6)
    cohort = make_cohort(cases)
    faulty_cohort = make_cohort(resample_outcomes(cases, make_since_mask(cases), 6))
    start = get_month(START)
    earlier_months, later_months = range(start - 3, start), range(start, start + 4)

    def list_findings(replay, cohort, months):
        return [result.findings for result in replay.assess_months(cohort, months, ALL_STAGES)]

    replay = Replay(Settings())
    list_findings(replay, cohort, earlier_months)
    fork = replay.fork_state(cohort)
    list_findings(replay, cohort, later_months)
    expected = list_findings(Replay(Settings()), faulty_cohort, [*earlier_months, *later_months])
    assert expected[-1]
    assert list_findings(fork, faulty_cohort, later_months) == expected[len(earlier_months) :]


def test_a_drill_needs_cases_with_outcomes():
    with pytest.raises(Refusal, match="send more data"):
        Drill(make_cohort(make_cases(500).assign(died=np.nan)), Settings())


def test_delay_includes_follow_up_and_ignores_preexisting_alarm():
    cases = make_cases(20_000, 6)
    cohort = make_cohort(resample_outcomes(cases, make_since_mask(cases), 6))
    trial = MonitoringSimulation(cohort, {}, Settings())

    def measure_delay(start):
        return trial.measure_delay(
            cohort, start, lambda finding: finding.cause == Cause.MODEL, include_data_monitors=False
        )

    assert measure_delay(get_month(START)) == 2
    assert measure_delay(get_month(START) + 4) == np.inf


def test_drill_command_requires_run_and_stores_no_alerts(tmp_path):
    workspace_directory = factories.create_workspace(tmp_path)
    with pytest.raises(Refusal, match="riskwatch run"):
        run_cli("drill", "-w", workspace_directory)
    factories.run_monitoring(
        workspace_directory, "2017-03-31", factories.make_history(end="2017-03-31", case_count=3000)
    )
    initial_alerts = read_export(workspace_directory, "alerts")
    result = run_cli("drill", "-w", workspace_directory, "--runs", 2, "--workers", 2)
    assert "simulated" in result.stderr
    assert all(
        expected_text in result.stdout
        for expected_text in ("8 years", "budget", "largest hospital")
    )
    assert read_export(workspace_directory, "alerts").equals(initial_alerts)
