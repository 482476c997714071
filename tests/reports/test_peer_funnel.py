"""A lead's funnel plot discloses no more about other hospitals than the public edition does."""

from dataclasses import replace

import pytest

from monitoring.reports.hospital_figures import PeerFunnel
from monitoring.reports.outcome_results import OutcomeResults
from tests.cohorts import DICTIONARY, make_cases
from tests.surveillance.factories import run_assessment


@pytest.fixture(scope="module")
def assessment():
    return run_assessment(make_cases(12_000, 5))


def build_figure(assessment, hospital, tau2=0.0, **values):
    """Return H01's figure, with `values` in the standing of `hospital`."""
    standings = assessment.standings.assign(run=1, as_of=None, is_reliable=True)
    standings.loc[standings["hospital"] == hospital, list(values)] = list(values.values())
    standings["oe"] = standings["observed"] / standings["expected"]
    series = replace(assessment.build_series()["death"], tau2=tau2)
    outcome = OutcomeResults("death", DICTIONARY.outcomes["death"], standings, series)
    return PeerFunnel(outcome, min_count=10).build_figure("H01")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"observed": 2, "expected": 900.0}, {"observed": 9, "expected": 0.5}),
        ({"observed": 48, "expected": 50.2}, {"observed": 52, "expected": 49.9}),
        ({"observed": 30, "is_reliable": False}, {"observed": 400, "is_reliable": False}),
    ],
)
def test_figure_is_independent_of_withheld_and_unrounded_counts(assessment, first, second):
    assert build_figure(assessment, "H02", **first) == build_figure(assessment, "H02", **second)


@pytest.mark.parametrize(("hospital", "counts"), [("H02", (50, 60)), ("H01", (2, 3))])
def test_figure_shows_published_peers_and_own_exact_count(assessment, hospital, counts):
    first, second = (build_figure(assessment, hospital, observed=count) for count in counts)
    assert first != second


def test_widened_limits_are_shown_beside_exact_limits(assessment):
    values = {"observed": 183, "expected": 100.0, "funnel_band": "within"}
    figure = build_figure(assessment, "H01", tau2=0.05, **values)
    assert "above the 99.8% limit for chance alone" in figure.caption
    assert "Chance alone" in figure.svg
    assert "Chance alone" not in build_figure(assessment, "H01", observed=50).svg
