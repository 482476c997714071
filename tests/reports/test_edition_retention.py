from datetime import date

import pytest

from monitoring.reports import editions, rendering
from monitoring.store.editions import get_edition_plan
from tests.pipeline.factories import make_history
from tests.reports import factories


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "render_edition_files", lambda *_: [("national.html", b"page")])
    return factories.create_store(tmp_path)


def test_only_latest_month_end_and_permanent_editions_are_kept(store):
    workspace = store.workspace
    cases = make_history(end="2017-03-31", case_count=1500)
    run_ids = {}
    previous_day = ""
    for day in ("01-10", "01-20", "01-31", "02-05", "02-10", "02-15", "02-20", "03-05", "03-10"):
        as_of = date.fromisoformat(f"2017-{day}")
        new_cases = cases[(cases["day"] > previous_day) & (cases["day"] <= str(as_of))]
        previous_day = str(as_of)
        factories.monitor_and_publish(store, new_cases, as_of)
        run_ids[day] = editions.list_editions(workspace)[0].run
        editions.get_drift_directory(workspace, run_ids[day]).mkdir(parents=True)
        if day == "02-05":
            editions.keep_edition(workspace, run_ids[day])

    retained_run_ids = [run_ids[day] for day in ("03-10", "02-20", "02-05", "01-31")]
    assert [edition.run for edition in editions.list_editions(workspace)] == retained_run_ids
    assert set(workspace.reports_directory.glob("drift/*")) == {
        editions.get_drift_directory(workspace, run_id) for run_id in retained_run_ids
    }
    with store.begin_read() as db:
        previous_run_ids = [
            get_edition_plan(db, run_id).previous_run for run_id in retained_run_ids
        ]
    assert previous_run_ids == [*retained_run_ids[1:], None]

    # An expired edition can be published again, which deletes no other.
    editions.publish_edition(*factories.load_latest_run(store, date(2017, 2, 10)))
    assert len(editions.list_editions(workspace)) == 5


def test_edition_from_an_earlier_release_never_expires(store):
    legacy_directory = store.workspace.reports_directory / "2017-01-10-run-1"
    cases = make_history(end="2017-01-20", case_count=1500)
    factories.run_monitoring(store, cases.head(1490), date(2017, 1, 10))
    legacy_directory.mkdir()
    factories.monitor_and_publish(store, cases.tail(10), date(2017, 1, 20))
    assert len(editions.list_editions(store.workspace)) == 2
