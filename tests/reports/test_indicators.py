"""Indicators, outcomes with no verdict, and length of stay."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from monitoring.domain.cohort import DATE, HOSPITAL, QUARANTINED, Cohort
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import PROFILES_DIRECTORY, Workspace
from monitoring.store.database import Store
from monitoring.surveillance.indicators import select_indicator_cases
from tests.commands import read_export, run_cli
from tests.pipeline.factories import make_history
from tests.reports.factories import extract_page_text, monitor_and_publish

CONTENT = {
    "name": "test",
    "hospital": "site",
    "date": "day",
    "operation_id": "op",
    "fields": {
        "wait": {"type": "number", "unit": "days"},
        "risk": {"type": "risk"},
        "chance": {"type": "risk"},
        "expected_stay": {"type": "number"},
        **{name: {"type": "boolean", "phase": "post"} for name in ("died", "on_time", "home")},
        "stay": {"type": "number", "phase": "post"},
    },
    "outcomes": {"death": {"field": "died"}},
}
WAIT = {"field": "wait", "statistic": "median", "better": "lower"}
ON_TIME = WAIT | {"statistic": "within-target", "target": 7}


def make_dictionary(**overrides):
    return Dictionary.from_dict(CONTENT | overrides, "test")


def select_cases(declaration, waits_by_hospital):
    dictionary = make_dictionary(indicators={"wait": declaration})
    codes = np.repeat(list(waits_by_hospital), [*map(len, waits_by_hospital.values())])
    days = np.datetime64("2017-01-01") + (np.arange(len(codes)) % 365).astype("timedelta64[D]")
    columns = {HOSPITAL: pd.Categorical(codes), DATE: days, QUARANTINED: False}
    cases = pd.DataFrame(columns | {"wait": np.concatenate([*waits_by_hospital.values()])})
    cohort = Cohort(date(2018, 6, 1), date(2017, 1, 1), dictionary, cases.sort_values(DATE))
    return select_indicator_cases(cohort, dictionary.indicators["wait"])


@pytest.fixture
def waits():
    rng = np.random.default_rng(0)
    means = {"SLOW": 9, "FAST": 2.5, "BLANK": 5} | dict.fromkeys("ABCDEFGH", 5)
    waits = {code: rng.exponential(mean, 400) for code, mean in means.items()}
    waits["BLANK"][waits["BLANK"] > 5] = np.nan
    return waits | {"TINY": np.array([1.0, 2.0, 3.0])}


@pytest.mark.parametrize("declaration", [WAIT, ON_TIME], ids=["median", "within-target"])
def test_results_follow_the_direction_and_blanks_earn_no_good_result(waits, declaration):
    table = select_cases(declaration, waits).compare_hospitals().set_index("hospital")
    assert table["result"][["SLOW", "FAST", "BLANK", "A", "TINY"]].tolist() == [
        *("unfavourable", "favourable", "data incomplete", "similar", "too few cases")
    ]
    assert table.loc["TINY", ["value", "low", "high"]].isna().all()
    assert table.loc["", "n"] == 10 * 400 + 3  # BLANK does not set the country's value

    reversed_table = select_cases(declaration | {"better": "higher"}, waits).compare_hospitals()
    assert reversed_table.set_index("hospital").loc["SLOW", "result"] == "favourable"
    faulty_table = select_cases(declaration, waits).compare_hospitals(["FAST"])
    assert faulty_table.set_index("hospital").loc["FAST", "result"] == "data incomplete"


def test_values_and_intervals_match_scipy(waits):
    def get_estimate(declaration):
        table = select_cases(declaration, waits).compare_hospitals().set_index("hospital")
        return table.loc["A", ["value", "low", "high"]].tolist()

    median_interval = stats.quantile_test(waits["A"]).confidence_interval()
    assert get_estimate(WAIT) == pytest.approx([np.median(waits["A"]), *median_interval])
    share = stats.binomtest(int((waits["A"] <= 7).sum()), 400)
    assert get_estimate(ON_TIME) == pytest.approx([share.statistic, *share.proportion_ci()])

    quarters = select_cases(WAIT | {"where": "wait > 1"}, waits).summarise_quarters()
    case_counts = quarters.loc[quarters["hospital"] == "A", "n"]
    assert (len(case_counts), case_counts.sum()) == (4, (waits["A"] > 1).sum())


@pytest.mark.parametrize("declaration", [WAIT, ON_TIME], ids=["median", "within-target"])
def test_equal_hospitals_rarely_differ(declaration):
    rng = np.random.default_rng(1)
    waits = {f"H{index}": rng.poisson(5, 60).astype(float) for index in range(3000)}
    results = select_cases(declaration, waits).compare_hospitals()["result"]
    assert results.isin(["favourable", "unfavourable"]).mean() < 0.004


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({"field": "wait", "statistic": "median"}, "better: Field required"),
        (WAIT | {"statistic": "rate"}, "wait must be a boolean field"),
        (WAIT | {"target": 7}, "give both or neither"),
        (WAIT | {"where": "weight > 3"}, "weight is not a stored field"),
    ],
)
def test_invalid_indicator_is_refused(declaration, message):
    with pytest.raises(ConfigurationError, match=message):
        make_dictionary(indicators={"wait": declaration})


@pytest.mark.parametrize("profile", ["nacsa", "sts"])
def test_profile_ships_each_statistic(profile):
    indicators = Dictionary.from_file(PROFILES_DIRECTORY / profile / "dictionary.toml").indicators
    statistics = {indicator.statistic for indicator in indicators.values()}
    assert statistics == {"rate", "median", "within-target"}


def test_outcomes_without_verdicts_are_reported_and_raise_no_alarm(tmp_path):
    """Hospital A is the most punctual, sends the most patients home, and has the longest stays."""
    cases = make_history(start="2016-06-01", end="2017-05-31", case_count=2400).drop(columns="age")
    rng, is_a = np.random.default_rng(0), cases["site"] == "A"
    cases = cases.assign(
        chance=0.7,
        on_time=(rng.random(len(cases)) < np.where(is_a, 0.95, 0.65)).astype(int),
        home=(rng.random(len(cases)) < np.where(is_a, 0.6, 0.3)).astype(int),
        expected_stay=8,
        stay=rng.poisson(np.where(is_a, 13, 7)),
    )
    outcomes = {
        "death": {"field": "died"},
        "on_time": {"field": "on_time"},
        "home": {"field": "home", "better": "higher"},
        "stay": {"field": "stay", "kind": "duration", "events": "days"},
    }
    columns = {"on_time": "chance", "home": "risk", "stay": "expected_stay"}
    settings = {
        "monitor_from": date(2017, 7, 1),
        "intake": {"settle_seconds": 0},
        "reports": {"pdf": False},
        "models": {
            name: {"outcome": name, "kind": "column", "column": column}
            for name, column in columns.items()
        },
    }
    dictionary = make_dictionary(outcomes=outcomes, indicators={"wait": WAIT})
    store = Store(Workspace.create(tmp_path, Settings.model_validate(settings), dictionary))
    edition = monitor_and_publish(store, cases, date(2017, 7, 31))

    assert "hospital" not in set(read_export(tmp_path, "alerts")["cause"])
    results = pd.read_csv(edition / "hospitals/A/A-indicators.csv", index_col="indicator")
    assert results["result"].to_dict() == {
        "death": "similar",
        "on_time": "higher",
        "home": "favourable",
    }
    [stay] = pd.read_csv(edition / "hospitals/A/A-durations.csv").itertuples()
    assert stay.oe == pytest.approx(cases["stay"][is_a].mean() / cases["stay"].mean(), rel=0.02)
    hospital_text = extract_page_text(edition / "hospitals/A/A.html")
    assert "Longer than expected" in hospital_text
    assert "Too few cases to tell" not in hospital_text
    assert "Wait: no recent case has a value" in extract_page_text(edition / "national.html")
    status = " ".join(run_cli("status", "-w", tmp_path).stdout.split())
    for text in ("death: there is no benchmark", "on_time: the event occurs", "home: higher is"):
        assert text in status
