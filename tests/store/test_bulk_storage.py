"""A large batch is stored without the index of case keys, which is then rebuilt."""

import pytest
import sqlalchemy as sa

from monitoring.store import bulk
from monitoring.store.schema.cases import case_key_index
from tests.intake.harness import IntakeHarness, make_case


def list_index_names(store):
    with store.begin_read() as db:
        return {index["name"] for index in sa.inspect(db).get_indexes("revisions")}


def test_large_batch_keeps_indexes_and_can_be_corrected(tmp_path, database_url, monkeypatch):
    monkeypatch.setattr("monitoring.store.case_history.CHUNK_ROWS", 4)
    registry = IntakeHarness(tmp_path)
    expected_names = list_index_names(registry.store)
    for height, result_name in ((170, "new"), (180, "corrected")):
        rows = [make_case(f"op{number}", age=40 + number, height=height) for number in range(10)]
        assert registry.submit_content(rows).counts[result_name] == 10
        assert list(registry.get_values("height").values()) == [height] * 10
        assert list_index_names(registry.store) == expected_names
    registry.store.engine.dispose()


def test_error_during_large_batch_restores_index(tmp_path):
    store = IntakeHarness(tmp_path).store
    with (
        pytest.raises(MemoryError),
        store.begin_write() as db,
        bulk.rebuild_indexes(db, [case_key_index]),
    ):
        raise MemoryError
    assert case_key_index.name in list_index_names(store)
