"""`export cases` reads the registry in chunks, which must not show in its output."""

import io
from datetime import date

import pandas as pd
import pytest

from monitoring.documents.spreadsheets import write_csv
from monitoring.pipeline.exports import load_export, load_export_chunks
from tests.commands import run_cli
from tests.intake.harness import make_case


def export_csv(registry, *options):
    return run_cli("export", "cases", "-w", registry.workspace.root, *options).stdout


@pytest.mark.parametrize("as_of", [None, date(2020, 6, 15)])
def test_chunked_export_equals_whole_table(registry, monkeypatch, as_of):
    rows = [
        make_case(f"op{day}", day=f"2019-03-{day:02}", age=40 + day) for day in range(28, 0, -1)
    ]
    # Only the last chunk has a fractional age or a time of day, and only the first a missing value.
    rows[0] |= {"age": 68.5, "day": "2019-03-28 09:30"}
    rows[-1] |= {"height": "", "urgency": ""}
    registry.submit_content(rows)
    registry.record_run(date(2020, 6, 10))
    registry.submit_content([rows[10] | {"height": 180}], date(2020, 7, 1))
    monkeypatch.setattr("monitoring.store.case_export.CHUNK_ROWS", 5)
    assert len(list(load_export_chunks(registry.store, "cases", as_of))) == 6

    text, expected = export_csv(registry, *(["--as-of", as_of] if as_of else [])), io.StringIO()
    write_csv(load_export(registry.store, "cases", as_of), expected)
    assert text == expected.getvalue()
    table = pd.read_csv(io.StringIO(text), dtype=str)
    assert table["op"].tolist() == [row["op"] for row in reversed(rows)]
    assert table.loc[0, ["day", "age", "died"]].tolist() == ["2019-03-01T00:00:00", "41.0", "0"]
    assert table.set_index("op").loc["op18", "height"] == ("172.5" if as_of else "180.0")


def test_empty_registry_exports_header_only(registry):
    [header] = export_csv(registry).splitlines()
    assert header.startswith("op,site,day,")
