"""Names the declared outcomes on which hospitals get no verdicts or alarms, and why."""

from monitoring.registry import model_versions
from monitoring.store import results, runs
from monitoring.store.database import Store


def describe_outcomes_without_verdicts(store: Store) -> list[str]:
    """Return one line, with a remedy, for each reason that applied in the latest run."""
    outcomes = store.workspace.dictionary.outcomes
    with store.begin_read() as db:
        if (run := runs.get_latest_run(db)) is None:
            return []
        compared_names = set(results.load_standings(db, run.id)["outcome"])
        benchmarked_names = {
            name for name in outcomes if model_versions.load_benchmarks(db, [name])
        }
    names_by_reason: dict[str, list[str]] = {}
    for name, outcome in outcomes.items():
        if name in compared_names or not outcome.family.is_event:
            continue
        if outcome.better == "higher":
            reason = "higher is better. For alarms, declare the opposite event as an outcome"
        elif name not in benchmarked_names:
            reason = "there is no benchmark. For alarms, declare one in riskwatch.toml"
        elif not outcome.better:
            reason = (
                "the event occurs in most cases, or no case is counted yet. "
                'Set better = "lower" or "higher" for it in dictionary.toml'
            )
        else:
            reason = "no case is counted yet"
        names_by_reason.setdefault(reason, []).append(name)
    return [
        f"Only a crude rate is reported for {', '.join(names)}: {reason}."
        for reason, names in names_by_reason.items()
    ]
