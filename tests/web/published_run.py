"""One run that has every kind of figure, and readers for each format that shows them."""

import html
import io
import re
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
from pypdf import PdfReader

from monitoring import open_workspace
from monitoring.api import WorkspaceReader
from monitoring.domain.dictionary import SURGEON_FIELD, Dictionary
from monitoring.domain.settings import Settings
from monitoring.domain.settings.outliers import ReviewStage
from monitoring.domain.workspace import Workspace
from monitoring.outliers import annual_report
from monitoring.pipeline import outlier_review
from monitoring.store.database import Store
from tests.outliers import factories as reviews
from tests.pipeline.factories import DICTIONARY, RISK_COLUMN_MODELS
from tests.reports import factories
from tests.reports.factories import DECEMBER_END, HOSPITAL_CODES
from tests.web.factories import PortalClient, PortalHarness, add_users

REVIEW_PERIOD = date(2017, 1, 1), date(2017, 9, 30)
# Each hospital has one surgeon of its own, and shares this one.
SHARED_SURGEON = "S-shared"


@dataclass
class PublishedRun:
    """A `stem` is the path of a report within the edition, without its suffix."""

    cases: pd.DataFrame
    portal: PortalHarness
    edition: Path
    review_directory: Path
    python_api: WorkspaceReader
    session_client: PortalClient
    token_client: PortalClient

    def fetch_page(self, path, **parameters):
        response = self.session_client.get(path, params=parameters or None)
        assert response.status_code == 200
        return response.text

    def fetch_text(self, path, **parameters):
        return extract_text(self.fetch_page(path, **parameters))

    def download_file(self, path, **parameters):
        return io.BytesIO(self.session_client.get(path, params=parameters or None).content)

    def fetch_api_table(self, path):
        return pd.DataFrame(self.token_client.get(f"/api/v1/{path}").json())

    def export_latest(self, name):
        return self.python_api.export(name).query("as_of == as_of.max()")

    def read_table(self, stem, name):
        return read_csv(f"{self.edition / stem}-{name}.csv")

    def read_page(self, stem):
        return (self.edition / f"{stem}.html").read_text()

    def read_text(self, stem):
        return extract_text(self.read_page(stem))


def generate_cases():
    cases = factories.generate_cases().query("day < '2018'")
    # With no recent death, the CUSUM ends below its peak.
    cases.loc[cases["day"] >= "2017-11-15", "died"] = 0
    cases.loc[cases.index[3100:5000:150], "died"] = pd.NA
    rng, site_index = np.random.default_rng(2), cases["site"].map(HOSPITAL_CODES.index)
    return cases.assign(
        surgeon=np.where(
            rng.random(len(cases)) < 0.3, SHARED_SURGEON, "S" + site_index.astype(str)
        ),
        expected_stay=(cases["age"] / 10).round(1),
        stay=rng.poisson(cases["age"] / 10 + site_index),
        wait=pd.Series(rng.poisson(5 + 2 * site_index), cases.index).where(cases.index % 97 > 0),
    )


def create_store(directory):
    content = DICTIONARY.model_dump(exclude_unset=True)
    content["fields"] |= {
        "surgeon": SURGEON_FIELD,
        "stay": {"type": "number", "phase": "post"},
        "expected_stay": {"type": "number"},
        "wait": {"type": "number", "unit": "days"},
    }
    content["outcomes"]["stay"] = {"field": "stay", "kind": "duration", "events": "days"}
    wait = {"field": "wait", "better": "lower"}
    content |= {
        "surgeon": "surgeon",
        "groups": {"Older": "age >= 70", "Younger": "age < 70"},
        "indicators": {
            "wait": wait | {"statistic": "median"},
            "on_time": wait | {"statistic": "within-target", "target": 7},
        },
    }
    stay_model = {"outcome": "stay", "kind": "column", "column": "expected_stay"}
    settings = {
        "monitor_from": date(2017, 1, 1),
        "models": RISK_COLUMN_MODELS | {"stay": stay_model},
        "intake": {"settle_seconds": 0},
    }
    dictionary = Dictionary.from_dict(content, "test")
    return Store(Workspace.create(directory, Settings.model_validate(settings), dictionary))


def sign_off_review(store):
    """Take a yearly review to its sign-off, and return the directory of its reports."""
    for code, entry in reviews.open_review(store, *REVIEW_PERIOD).entries.items():
        decision = ReviewStage.CONFIRMED if entry.result.is_outlier else ReviewStage.DISMISSED
        reviews.decide_outliers(store, [code], decision=decision)
    outlier_review.sign_off_review(store, 1, "olive")
    return annual_report.publish_reports(store.workspace, reviews.load_record(store))


def publish_run(directory):
    store, cases = create_store(directory), generate_cases()
    edition = factories.monitor_and_publish(store, cases, DECEMBER_END)
    add_users(store)
    portal = PortalHarness(store)
    return PublishedRun(
        cases,
        portal,
        edition,
        sign_off_review(store),
        open_workspace(directory),
        portal.create_session_client("operator"),
        portal.create_token_client("operator"),
    )


def read_csv(source):
    """Read a table without the apostrophe that keeps "=SUM" from being a formula."""
    return pd.read_csv(source).replace("^'", "", regex=True)


def extract_text(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def compact_text(text):
    return re.sub(r"[\s\xad\u2060\u200b]", "", text)


def iter_number_cell_runs(page_html):
    """Yield the text of each run of adjacent numeric cells in the tables of `page_html`."""
    for row in re.findall(r"<tr>(.*?)(?=<tr>|</t(?:body|head)>)", page_html, re.S):
        cells = re.findall(r"<td([^>]*)>(.*?)(?=<td|$)", row, re.S)
        for is_number, run in groupby(cells, lambda cell: 'class="num' in cell[0]):
            if is_number:
                yield " ".join(extract_text(content) for _, content in run)


def format_result(row):
    interval = f"{row.oe:.2f} ({row.oe_low:.2f} to {row.oe_high:.2f})"
    return f"{row.n:,} {row.observed:,.0f} {row.expected:,.1f} {interval}"


def assert_same_figures(actual, expected, keys, columns=None):
    """Assert that the tables have the same rows, and agree in `columns` or every shared number."""
    actual, expected = (
        table.assign(**{key: table[key].fillna("").astype(str) for key in keys})
        .set_index(keys)
        .sort_index()
        for table in (actual, expected)
    )
    columns = columns or [
        name for name in actual.select_dtypes("number") if name in expected.select_dtypes("number")
    ]
    assert actual.index.tolist() == expected.index.tolist() != []
    assert len(columns)
    for name in columns:
        actual_values, expected_values = (table[name].astype(float) for table in (actual, expected))
        np.testing.assert_allclose(actual_values, expected_values, 1e-5, 1e-6, err_msg=name)


def list_absent_phrases(text, phrases):
    return [phrase for phrase in phrases if phrase not in text]


def assert_pdf_has_page_figures(pdf_source, page_html):
    """Assert that the PDF has each statistic, caption and run of numeric cells of `page_html`."""
    pages = PdfReader(pdf_source).pages
    pdf_text = compact_text("".join(page.extract_text() for page in pages))
    fragments = re.findall(r"<(dd|figcaption)>(.*?)</\1>", page_html, re.S)
    texts = [*iter_number_cell_runs(page_html), *(extract_text(text) for _, text in fragments)]
    assert len(texts) > 3
    assert list_absent_phrases(pdf_text, map(compact_text, texts)) == []
