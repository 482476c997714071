"""For one run, the portal, HTML, PDF, CSV, XLSX and both APIs show the same figures."""

import re

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

from monitoring.outliers.letters import get_entry_path
from monitoring.reports.paths import NATIONAL_STEM, PUBLIC_STEM, get_hospital_stem
from tests.reports.factories import HIGH_MORTALITY_CODE, HOSPITAL_CODES, LOW_VOLUME_CODE
from tests.web.published_run import (
    REVIEW_PERIOD,
    assert_pdf_has_page_figures,
    assert_same_figures,
    extract_text,
    format_result,
    list_absent_phrases,
    publish_run,
    read_csv,
)

HOSPITAL_STEMS = {code: get_hospital_stem(code) for code in HOSPITAL_CODES}
ALARM_STEM = HOSPITAL_STEMS[HIGH_MORTALITY_CODE]
WINDOW = "2016-01-01", "2017-11-30"
# The key columns of each table that the national report and the hospitals' reports share.
SHARED_TABLE_KEYS = {
    "months": ["month"],
    "completeness": ["month", "state"],
    "groups": ["group", "funnel_band"],
    "durations": ["outcome", "result"],
    "indicators": ["indicator", "result"],
    "indicator-quarters": ["indicator", "month"],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RISKWATCH_DATABASE_URL", raising=False)
        published_run = publish_run(tmp_path_factory.mktemp("audit"))
    yield published_run
    published_run.portal.store.engine.dispose()


@pytest.fixture(scope="module")
def incident_path(run):
    return f"/incidents/{run.portal.find_incident('worse-outcomes', HIGH_MORTALITY_CODE).id}"


@pytest.fixture(scope="module")
def report_paths(run):
    """The HTML file of every report, in the edition and in the yearly review."""
    paths = [*run.edition.rglob("*.html"), *run.review_directory.rglob("*.html")]
    assert len(paths) == len(HOSPITAL_CODES) + 4
    return paths


def read_hospital_tables(run, name):
    paths = [run.edition / f"{stem}-{name}.csv" for stem in HOSPITAL_STEMS.values()]
    return pd.concat([read_csv(path) for path in paths if path.exists()])


def get_hospital_texts(run, code):
    """Return the text of hospital `code`'s portal page, and of its report."""
    return run.fetch_text("/hospital", code=code), run.read_text(HOSPITAL_STEMS[code])


def format_summary_phrases(row):
    return [
        row.reason,
        f"{row.observed:,.0f} in {row.n:,} cases",
        f"Expected events {row.expected:,.1f}",
        f"{row.oe:.2f} 95% interval {row.oe_low:.2f} to {row.oe_high:.2f}",
        f"Outcomes missing {row.missing}",
    ]


def test_standings_agree_in_every_table(run):
    standings = run.fetch_api_table("hospitals")
    for table in (
        run.export_latest("standings"),
        run.read_table(NATIONAL_STEM, "hospitals"),
        read_hospital_tables(run, "results"),
    ):
        assert_same_figures(table, standings, ["hospital", "verdict", "funnel_band", "reason"])
    download = run.download_file("/compare", start=WINDOW[0], end=WINDOW[1], download=1)
    for table in (read_csv(download), run.python_api.compare(*WINDOW)):
        assert_same_figures(table, standings, ["hospital", "funnel_band"])
    predictions = run.python_api.export("predictions").query("outcome == 'death'")
    expected_totals = predictions.groupby("hospital")["expected"].sum()
    assert_same_figures(expected_totals.reset_index(), standings, ["hospital"])


def test_standings_agree_in_every_page(run):
    standings = run.fetch_api_table("hospitals")
    list_text, national_text = run.fetch_text("/hospitals"), run.read_text(NATIONAL_STEM)
    comparison_text = run.fetch_text("/compare", start=WINDOW[0], end=WINDOW[1])
    assert standings["missing"].sum() > 0
    for name in ("n", "observed", "missing"):
        assert f"<dd>{standings[name].sum():,.0f}<small>" in run.read_page(NATIONAL_STEM)
    for row in standings.itertuples():
        assert f"{format_result(row)} {row.missing}" in list_text
        assert format_result(row) in comparison_text
        cusum_ratio = row.cusum / row.cusum_limit
        assert f"{format_result(row)} {row.effect:.2f} {cusum_ratio:.2f}" in national_text
        phrases = [
            *format_summary_phrases(row),
            *[f"{row.oe_missing_as_none:.2f} if none were"] * bool(row.missing),
            *[f"{row.oe_missing_as_events:.2f} if all were"] * bool(row.missing),
        ]
        for text in get_hospital_texts(run, row.hospital):
            assert list_absent_phrases(text, phrases) == []


@pytest.mark.parametrize("name", SHARED_TABLE_KEYS)
def test_hospital_tables_agree_with_the_national_table(run, name):
    national_table = run.read_table(NATIONAL_STEM, name).dropna(subset="hospital")
    keys = ["hospital", *SHARED_TABLE_KEYS[name]]
    assert_same_figures(read_hospital_tables(run, name), national_table, keys)


def test_monthly_counts_sum_to_the_standings(run):
    months = run.read_table(NATIONAL_STEM, "months")
    totals = months.groupby("hospital")[["n", "observed", "expected", "missing", "pending"]].sum()
    assert_same_figures(totals.reset_index(), run.fetch_api_table("hospitals"), ["hospital"])
    rows = run.read_table(ALARM_STEM, "months").query("n > 0").tail(10).itertuples()
    assert list_absent_phrases(run.read_text(ALARM_STEM), map(format_result, rows)) == []


def test_submission_board_has_the_case_counts_of_the_report(run):
    completeness = run.read_table(NATIONAL_STEM, "completeness").query("month >= '2017-07'")
    board_text = run.fetch_text("/submissions", until="2017-12-31")
    for code in set(HOSPITAL_CODES) - {LOW_VOLUME_CODE}:
        case_counts = completeness.query("hospital == @code")["cases"].tolist()
        assert len(case_counts) == 6
        cells = " ".join(f"Received {count} cases" for count in reversed(case_counts))
        assert f"{code} {cells}" in board_text


def test_procedure_groups_agree(run):
    groups = run.read_table(NATIONAL_STEM, "groups")
    for name, rows in groups.groupby("group"):
        comparison = run.python_api.compare(*WINDOW, where=name).query("n >= 10")
        assert_same_figures(rows, comparison, ["hospital", "funnel_band"])
    for row in groups.itertuples():
        assert format_result(row) in run.read_text(HOSPITAL_STEMS[row.hospital])


def test_length_of_stay_agrees(run):
    durations = run.read_table(NATIONAL_STEM, "durations")
    download = run.download_file(
        "/compare", start=WINDOW[0], end=WINDOW[1], outcome="stay", download=1
    )
    for table in (read_csv(download), run.python_api.compare(*WINDOW, outcome="stay")):
        assert_same_figures(table, durations, ["hospital", "funnel_band"])
    for row in durations.itertuples():
        phrase = (
            f"{row.result.capitalize()} {row.n:,} {row.observed / row.n:.1f} "
            f"{row.expected / row.n:.1f} {row.oe:.2f} ({row.oe_low:.2f} to {row.oe_high:.2f})"
        )
        for text in (run.read_text(NATIONAL_STEM), *get_hospital_texts(run, row.hospital)):
            assert phrase in text


@pytest.mark.parametrize(("name", "scale"), [("wait", 1), ("on_time", 100)])
def test_indicators_agree(run, name, scale):
    def format_value(row):
        return f"{scale * row.value:.1f} ({scale * row.low:.1f} to {scale * row.high:.1f})"

    table = run.read_table(NATIONAL_STEM, "indicators").query("indicator == @name")
    [country] = table[table["hospital"].isna()].itertuples()
    national_text = run.read_text(NATIONAL_STEM)
    assert f"{country.n:,} {format_value(country)}" in national_text
    assert country.missing > 0
    for row in table.dropna(subset="hospital").itertuples():
        phrase = f"{row.result.capitalize()} {row.n:,} {row.missing} {format_value(row)}"
        assert row.result == "similar" or phrase in national_text
        for text in get_hospital_texts(run, row.hospital):
            assert f"{phrase} {format_value(country)}" in text


def test_surgeon_results_agree(run):
    standings, list_text = run.export_latest("surgeons"), run.fetch_text("/surgeons")
    assert set(standings["surgeon"]) == set(run.cases["surgeon"])
    comparison = run.python_api.compare(*WINDOW, level="surgeon")
    assert_same_figures(comparison, standings, ["surgeon", "funnel_band"])
    for row in standings.itertuples():
        assert f"{format_result(row)} {row.missing}" in list_text
        page_html = run.fetch_page("/surgeon", code=row.surgeon)
        assert list_absent_phrases(extract_text(page_html), format_summary_phrases(row)) == []
        for figure in run.python_api.plot_surgeon(row.surgeon).figures:
            assert figure.svg in page_html
        pdf = run.download_file("/surgeon/report.pdf", code=row.surgeon)
        assert_pdf_has_page_figures(pdf, page_html)


def test_yearly_review_agrees(run):
    stem = run.review_directory / "annual"
    results, register = run.read_table(stem, "hospitals"), run.read_table(stem, "register")
    assert_same_figures(run.python_api.compare(*REVIEW_PERIOD), results, ["hospital"])
    download = read_csv(run.download_file("/outliers/register.csv"))
    assert download[register.columns].equals(register)
    assert HIGH_MORTALITY_CODE in set(register["hospital"])
    phrases = [f"{format_result(row)} {row.missing + row.absent}" for row in results.itertuples()]
    for text in (run.fetch_text("/outliers/1"), run.read_text(stem)):
        assert list_absent_phrases(text, phrases) == []
    for row in results[results["hospital"].isin(register["hospital"])].itertuples():
        ratio = f"{row.oe:.2f} ({row.oe_low:.2f} to {row.oe_high:.2f})"
        phrases = [
            f"Cases {row.n:,} Observed {row.observed} Expected {row.expected:.1f} "
            f"Ratio (95% interval) {ratio} No outcome or risk {row.missing}",
            # The letter.
            f"In {row.n:,} cases, {row.observed} events were observed and {row.expected:.1f} "
            f"expected: a ratio of {ratio}",
        ]
        assert list_absent_phrases(run.fetch_text(get_entry_path(1, row.hospital)), phrases) == []


@pytest.mark.parametrize("code", ["", *HOSPITAL_CODES])
def test_model_fit_agrees_with_the_stored_metrics(run, code):
    stem, name = (HOSPITAL_STEMS[code], "model-fit") if code else (NATIONAL_STEM, "models")
    fit, keys = run.read_table(stem, name), ["model", "metric"]
    for metrics in (run.fetch_api_table("metrics"), run.export_latest("metrics")):
        rows = metrics[(metrics["hospital"] == code) & (metrics["window"] == "12m")]
        assert_same_figures(fit, rows.merge(fit[keys]), keys, ["value", "low", "high", "n"])
    page_text = run.read_text(stem)
    for row in fit.query("metric in ['cem', 'auc']").dropna(subset="low").itertuples():
        digits = 2 if code else 3
        assert (
            f"{row.value:.{digits}f} ({row.low:.{digits}f} to {row.high:.{digits}f})" in page_text
        )


@pytest.mark.parametrize(("code", "stem"), [("", NATIONAL_STEM), (HIGH_MORTALITY_CODE, ALARM_STEM)])
def test_drift_and_estimates_agree_with_the_exports(run, code, stem):
    for name, key in (("drift", "variable"), ("estimates", "model")):
        export = run.export_latest(name).query("hospital == @code")
        assert_same_figures(run.read_table(stem, name), export, [key])
    [age] = run.read_table(stem, "drift").query("variable == 'age'").itertuples()
    [estimate] = run.read_table(stem, "estimates").itertuples()
    phrases = [
        f"{age.distance:.3f} ({age.low:.3f} to {age.high:.3f}) {age.sampling_error:.3f}",
        f"{estimate.n} {estimate.estimated_auc:.3f} {estimate.estimated_cem:.3f}",
    ]
    assert list_absent_phrases(run.read_text(stem), phrases) == []


def test_incidents_have_the_same_summary_and_count_everywhere(run):
    incidents = run.fetch_api_table("incidents?open=1").set_index("id")
    export = run.python_api.export("alerts").query("closed.isna()").set_index("id")
    assert export["summary"].to_dict() == incidents["summary"].to_dict() != {}
    for incident_id, summary in incidents["summary"].items():
        assert summary in run.fetch_text(f"/incidents/{incident_id}")
    assert f"Open alarms {incidents['alarmed'].count()} " in run.fetch_text("/")
    incidents = incidents[incidents["surgeon"] == ""]  # the edition omits surgeons' incidents
    table = run.read_table(NATIONAL_STEM, "incidents").set_index("id")
    assert table["summary"].to_dict() == incidents["summary"].to_dict() != {}
    phrases = [*incidents["summary"], f"{incidents['alarmed'].count()} open alarm"]
    assert list_absent_phrases(run.read_text(NATIONAL_STEM), phrases) == []


def test_explanation_agrees(run, incident_path):
    table = run.read_table(ALARM_STEM, "explanation")
    parts = run.python_api.explain(HIGH_MORTALITY_CODE)
    keys = ["variable", "level"]
    assert_same_figures(table, parts.merge(table[keys]), keys)
    phrases = [parts.attrs["summary"]] + [
        f"{row.n} {row.observed} {row.expected:.1f} {row.oe:.2f} {row.rest_oe:.2f}"
        for row in table.head(6).itertuples()
    ]
    for text in (run.read_text(ALARM_STEM), run.fetch_text(incident_path)):
        assert list_absent_phrases(text, phrases) == []


def test_file_results_agree(run):
    [summary] = run.read_table(NATIONAL_STEM, "files")["summary"]
    for table in (run.fetch_api_table("batches"), run.python_api.export("batches")):
        assert table["summary"].tolist() == [summary]
    for text in (
        run.read_text(NATIONAL_STEM),
        run.fetch_text("/files"),
        run.fetch_text("/files/1"),
    ):
        assert f"{len(run.cases):,} rows: {len(run.cases):,} new" in text


def test_public_pages_agree_with_their_tables(run):
    for stem in (PUBLIC_STEM, run.review_directory / PUBLIC_STEM):
        page_text, table = run.read_text(stem), run.read_table(stem, "hospitals")
        assert table["oe"].count() > 1
        for row in table.dropna(subset="oe").itertuples():
            counts = f"{row.cases:,.0f} {row.observed:,.0f} {row.expected:,.0f}"
            assert f"{counts} {row.oe:.2f} ({row.oe_low:.2f} to {row.oe_high:.2f})" in page_text


def test_each_pdf_has_every_figure_of_its_page(report_paths):
    for path in report_paths:
        assert_pdf_has_page_figures(path.with_suffix(".pdf"), path.read_text())


def test_each_xlsx_sheet_has_the_figures_of_its_csv_file(report_paths):
    for path in report_paths:
        workbook = CalamineWorkbook.from_path(path.with_suffix(".xlsx"))
        csv_paths = list(path.parent.glob(f"{path.stem}-*.csv"))
        assert csv_paths
        for csv_path in csv_paths:
            name = csv_path.stem.removeprefix(f"{path.stem}-")
            header, *rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python()
            numbers = read_csv(csv_path).select_dtypes("number")
            cells = pd.DataFrame(rows, columns=header)[numbers.columns]
            actual = cells.mask(cells == "").astype(float)
            np.testing.assert_allclose(actual, numbers, 1e-5, 1e-6, err_msg=str(csv_path))


def test_pending_count_is_the_same_everywhere(run):
    days = run.cases.query("site == @HIGH_MORTALITY_CODE")["day"]
    months, results = (run.read_table(ALARM_STEM, name) for name in ("months", "results"))
    pending_count = (days >= "2017-12-02").sum()
    assert months["deferred"].sum() == (days == "2017-12-01").sum() > 0
    assert months["pending"].sum() == results["pending"].item() == pending_count
    assert f"and {pending_count} recent cases pending" in run.read_page(ALARM_STEM)
    hospital_html = run.fetch_page("/hospital", code=HIGH_MORTALITY_CODE)
    assert f" {pending_count} pending</small>" in hospital_html


def test_portal_and_python_api_have_the_charts_of_the_report(run):
    hospital_html = run.fetch_page("/hospital", code=HIGH_MORTALITY_CODE)
    results_html = hospital_html.partition("Model fit and drift")[0]
    figures = re.findall(r"<figure.*?</figure>", results_html, re.S)
    assert len(figures) == 6  # four for the outcome, and one for each indicator
    figures += [figure.svg for figure in run.python_api.plot_hospital(HIGH_MORTALITY_CODE).figures]
    assert list_absent_phrases(run.read_page(ALARM_STEM), figures) == []


def test_report_gives_the_current_cusum_and_the_peak_of_the_incident(run, incident_path):
    pattern = r"now at ([\d.]+)\. Its recent peak is ([\d.]+),"
    current, peak = map(float, re.search(pattern, run.read_page(ALARM_STEM)).groups())
    assert current == round(run.read_table(ALARM_STEM, "results")["cusum"].item(), 1) < peak
    assert f" CUSUM {peak} " in run.fetch_text(incident_path)


def test_case_list_risks_sum_to_the_monthly_expected_counts(run, incident_path):
    case_list = pd.read_csv(run.download_file(f"{incident_path}/cases.csv"))
    risks = case_list.filter(like="Expected risk (%)").squeeze()
    totals = risks.groupby(case_list["day"].str[:7]).sum() / 100
    totals = totals.iloc[1:]  # the signal starts within its first month
    assert len(totals) > 5
    expected = run.read_table(ALARM_STEM, "months").set_index("month")["expected"][totals.index]
    assert totals.tolist() == pytest.approx(expected.tolist(), abs=0.005)
