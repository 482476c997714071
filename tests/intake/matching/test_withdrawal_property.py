"""Random histories agree with a model that recomputes every case from the batches in force."""

import random
from datetime import timedelta
from itertools import count

import pytest

from monitoring.intake import decisions, withdrawal
from monitoring.store import cases
from tests.intake.harness import RECEIVED_ON, format_csv

CASE_IDS = "12345"
VALUES = {"age": [60, 70], "height": [160, 170, 180], "died": [0, 0, 1, 1, None]}
COLUMN_SETS = [["day", *VALUES], ["day", *VALUES], ["day", "height"], ["height"], ["died"]]


class ReferenceModel:
    """Applies `events`, a list of (batch, method name, *arguments), to no cases."""

    def __init__(self, events):
        self.versions = {}  # by case id, oldest first
        self.held_rows = {}  # (case id, values) by (batch, line)
        self.retraction_count = 0  # of those applied without a decision
        self.discarded_rows = {
            (arguments[0], line)
            for _, action, *arguments in events
            if action == "discard_rows"
            for line in arguments[1]
        }
        for batch, action, *arguments in events:
            getattr(self, action)(batch, *arguments)

    def receive_file(self, batch, rows):
        current_cases = self.get_cases()
        retracted_ids = [
            case_id
            for case_id, sent in rows.values()
            if sent.get("died") == 0 and current_cases.get(case_id, {}).get("died") == 1
        ]
        is_bulk_retraction = self.retraction_count + len(retracted_ids) >= 3
        for line, (case_id, sent) in rows.items():
            history = self.versions.get(case_id, [])
            current = history[-1] if history else dict.fromkeys(VALUES)
            merged = current | sent | {"is_withdrawn": False}
            held_versions = [row for key, row in self.held_rows.values() if key == case_id]
            if (not history and "day" not in sent) or merged == current:
                continue
            if history and any(sent.items() <= row.items() for row in held_versions):
                continue
            if (
                current.get("is_withdrawn")
                or any(sent.items() <= row.items() for row in history)
                or (case_id in retracted_ids and is_bulk_retraction)
                or (batch, line) in self.discarded_rows
            ):
                self.held_rows[batch, line] = case_id, merged
            else:
                self.add_version(case_id, merged)
                self.retraction_count += case_id in retracted_ids

    def confirm_rows(self, _, batch, lines):
        for line in lines:
            if (batch, line) in self.held_rows:
                self.add_version(*self.held_rows[batch, line])

    def discard_rows(self, _, batch, lines):
        for line in lines:
            self.held_rows.pop((batch, line), None)

    def withdraw_case(self, _, case_id):
        if case_id in self.get_cases():
            self.add_version(case_id, self.versions[case_id][-1] | {"is_withdrawn": True})

    def add_version(self, case_id, values):
        self.versions.setdefault(case_id, []).append(values)
        self.held_rows = {key: row for key, row in self.held_rows.items() if row[0] != case_id}

    def get_cases(self):
        return {
            case_id: {name: history[-1][name] for name in VALUES}
            for case_id, history in self.versions.items()
            if not history[-1]["is_withdrawn"]
        }


class RandomHistory:
    """Takes each random action in both the registry and an event log."""

    def __init__(self, registry, seed):
        self.registry, self.rng, self.file_numbers = registry, random.Random(seed), count()
        self.events, self.withdrawal_targets, self.files = [], {}, {}

    def get_withdrawn_batches(self):
        withdrawn_batches = set()
        for batch, target in reversed(self.withdrawal_targets.items()):
            if batch not in withdrawn_batches:
                withdrawn_batches.add(target)
        return withdrawn_batches

    def build_model(self):
        withdrawn_batches = self.get_withdrawn_batches()
        return ReferenceModel([event for event in self.events if event[0] not in withdrawn_batches])

    def take_action(self, today):
        model, store, draw = self.build_model(), self.registry.store, self.rng.random()
        batches = {*(event[0] for event in self.events), *self.withdrawal_targets}
        if draw < 0.3 and len(batches) > 2:
            target = self.rng.choice(sorted(batches - self.get_withdrawn_batches()))
            result = withdrawal.withdraw_batch(store, target, today, "operator")
            self.withdrawal_targets[result.batch] = target
        elif 0.3 <= draw < 0.45 and model.held_rows:
            batch, line = self.rng.choice(sorted(model.held_rows))
            action = self.rng.choice(["confirm", "discard"])
            result = getattr(decisions, f"{action}_held_rows")(store, batch, today, "me", [line])
            self.events.append((result.batch, f"{action}_rows", batch, [line]))
        elif draw > 0.95 and model.get_cases():
            case_id = self.rng.choice(sorted(model.get_cases()))
            result = decisions.withdraw_case(store, "A", case_id, today, "operator")
            self.events.append((result.batch, "withdraw_case", case_id))
        else:
            self.submit_file(model, today)

    def submit_file(self, model, today):
        if self.files and self.rng.random() < 0.25:
            rows = self.rng.choice(list(self.files.values()))
        else:
            columns = self.rng.choice(COLUMN_SETS)
            choices = VALUES | {"day": ["2019-03-15"]}
            if self.rng.random() < 0.4:
                choices["died"] = [self.rng.randint(0, 1)]
            rows = [
                {"op": case_id, "site": "A"}
                | {name: self.rng.choice(choices[name]) for name in columns}
                for case_id in self.rng.sample(CASE_IDS, self.rng.randint(2, 5))
            ]
        # An ignored column makes each file's bytes differ, so that none is a repeat.
        content = format_csv([row | {f"note{next(self.file_numbers)}": ""} for row in rows[:1]])
        content += "".join(f"{line},\n" for line in format_csv(rows).splitlines()[2:])
        batch = self.registry.submit_content(content, today).batch
        self.files[batch] = rows
        stored_rows = {
            line: (
                row["op"],
                {name: row[name] for name in ("day", *VALUES) if row.get(name) is not None},
            )
            for line, row in enumerate(rows, 2)
            if "day" in row or row["op"] in model.versions  # or else it is not stored
        }
        self.events.append((batch, "receive_file", stored_rows))


def load_cases(registry, as_of=None):
    table = registry.export_cases(as_of).set_index("op")[list(VALUES)].astype(object)
    return table.where(table.notna(), None).to_dict("index")


def check_random_history(registry, seed, step_count):
    history, snapshots = RandomHistory(registry, seed), {}
    for step in range(step_count):
        today = RECEIVED_ON + timedelta(days=step)
        history.take_action(today)
        model = history.build_model()
        assert load_cases(registry) == model.get_cases(), f"step {step}"
        with registry.store.begin_read() as db:
            held_lines = cases.get_held_line_numbers(db)
        held_rows = [(batch, line) for batch, lines in held_lines.items() for line in lines]
        assert held_rows == sorted(model.held_rows), f"step {step}"
        if history.rng.random() < 0.2:
            registry.record_run(today)
            snapshots[today] = model.get_cases()
    assert {day: load_cases(registry, day) for day in snapshots} == snapshots


@pytest.mark.parametrize("seed", range(2))
def test_random_history_matches_reference_model(backend_registry, seed):
    check_random_history(backend_registry, seed, step_count=25)


@pytest.mark.deployment
@pytest.mark.parametrize("seed", range(2, 12))
def test_long_random_history_matches_reference_model(backend_registry, seed):
    check_random_history(backend_registry, seed, step_count=40)
