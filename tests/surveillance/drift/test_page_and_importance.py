"""Evidently's drill-down page, and the drift of variable importance."""

import base64
import json
import re
import subprocess
import sys
from datetime import date

import numpy as np
import pytest

from monitoring import metrics
from monitoring.domain.findings import Cause, Severity
from monitoring.surveillance.drift.importance import compute_importance, detect_importance_shift
from tests.browser import browser, open_checked_page  # noqa: F401
from tests.cohorts import make_cases
from tests.surveillance.data_factories import make_random_mask
from tests.surveillance.drift.factories import (
    StubLogisticModel,
    get_reference,
    make_scored_cohort,
    render_page,
)
from tests.surveillance.factories import make_since_mask


def detect_shift(cases):
    cohort = make_scored_cohort(cases)
    return detect_importance_shift(cohort, compute_importance(cohort, get_reference(cases)))


def test_feature_importance_change_raises_watch():
    cases = make_cases(12_000, hospital_count=4)
    assert detect_shift(cases) is None
    cases.loc[make_since_mask(cases), "age"] = 66 + 2 * (cases["age"] - 66)
    finding = detect_shift(cases)
    assert (finding.cause, finding.severity) == (Cause.CASE_MIX, Severity.WATCH)
    assert "more on age" in finding.summary


def test_hospital_page_shows_that_hospitals_cem():
    cases = make_cases(9000, hospital_count=2)
    cases.loc[make_random_mask(cases, 0.02) & make_since_mask(cases), "age"] = 110
    # The window ends on the last month whose follow-up has passed.
    mask = make_since_mask(cases, date(2017, 12, 1), hospital="H02")
    window = cases[mask & ~make_since_mask(cases, date(2018, 12, 1))]
    risk = StubLogisticModel().predict(window)
    cem = metrics.evaluate(window["died"], risk, metrics=["cem"], threshold=0.03, bootstrap=0)[
        "cem"
    ]
    widgets = json.dumps(parse_dashboard(render_page(cases, "H02")))
    assert f"CEM of risk, on {len(window):,} cases" in widgets
    assert f'"{cem.value:.3f}"' in widgets


def test_page_omits_cem_when_no_case_passes_the_threshold():
    page = render_page(make_cases(600), threshold=0.99)
    assert "Wasserstein" in page
    assert "CEM of" not in page


@pytest.mark.parametrize("case_count", [3, 40])
def test_small_cohort_page_reports_too_few_cases(case_count):
    assert "too few cases" in render_page(make_cases(case_count))


@pytest.fixture(scope="module")
def sensitive_values_page():
    cases = make_cases(3000, hospital_count=2)
    markup = "</script><img src=x onerror=alert(1)>"
    cases["urgency"] = cases["urgency"].cat.add_categories(["seen once", markup])
    cases.loc[make_random_mask(cases, 0.1), "urgency"] = markup
    cases.loc[2900, ["urgency", "creatinine"]] = "seen once", 4321.5
    cases["age"] += np.random.default_rng(0).random(len(cases))
    return cases, render_page(cases)


def parse_dashboard(html):
    return json.JSONDecoder().raw_decode(html, re.search(r"var metric_\w+ = ", html).end())[0]


def iter_numbers(node):
    if isinstance(node, dict) and "bdata" in node:  # Plotly's packed arrays
        yield from np.frombuffer(base64.b64decode(node["bdata"]), node["dtype"])
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from iter_numbers(child)
    elif isinstance(node, float):
        yield node


def test_page_contains_no_rare_labels_or_patient_values(sensitive_values_page):
    cases, html = sensitive_values_page
    assert "seen once" not in html
    assert "(rare levels)" in html
    embedded_numbers = np.array(list(iter_numbers(parse_dashboard(html))))
    assert (np.abs(embedded_numbers - cases["age"].mean()) < 2).any()
    assert not np.isin(
        embedded_numbers, [4321.5, *cases["age"], *StubLogisticModel().predict(cases)]
    ).any()


@pytest.mark.browser
def test_page_renders_offline_and_escapes_labels(browser, sensitive_values_page, tmp_path):  # noqa: F811
    path = tmp_path / "evidently.html"
    path.write_text(sensitive_values_page[1], encoding="utf-8")
    with open_checked_page(browser, "desktop", path.as_uri()) as page:
        page.goto(path.as_uri())
        page.get_by_role("row", name="urgency").get_by_role("button").first.click()
        page.get_by_text("onerror=alert(1)").first.wait_for()
        assert page.title().startswith("Case mix: all hospitals")
        assert page.locator("img[src=x]").count() == 0


def test_evidently_opens_no_connection():
    script = """
import sys

def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print(event)
        raise OSError("no connection is allowed")

sys.addaudithook(forbid)
from tests.cohorts import make_cases
from tests.surveillance.drift.factories import render_page

assert "evidently" not in sys.modules
assert "Wasserstein" in render_page(make_cases(600))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
