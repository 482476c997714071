"""`riskwatch drill`"""

from typing import Annotated

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    open_store,
    print_notice,
    print_table,
    show_progress,
)
from monitoring.cli.worker_count import WorkersOption, get_default_worker_count

app = typer.Typer()


@app.command("drill", epilog=format_examples("drill", "drill --runs 100 --seed 7"))
def run_drill(
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    runs: Annotated[
        int, typer.Option(min=1, max=10_000, help="Simulated registries for each figure.")
    ] = 10,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives fresh runs.")] = 0,
    workers: WorkersOption = None,
) -> None:
    """Measure false alarms and delays, by simulation on this workspace's volumes and risks."""
    from collections import Counter

    from monitoring.domain.errors import Refusal
    from monitoring.domain.findings import Cause
    from monitoring.domain.workers import open_worker_pool
    from monitoring.pipeline.history import load_run_cohort
    from monitoring.store import runs as stored_runs
    from monitoring.surveillance.budget import compute_total_budget
    from monitoring.surveillance.drill import HORIZON_MONTHS, MONITORED_YEARS, Drill
    from monitoring.surveillance.simulation import describe_delays, describe_rate

    store = open_store(workspace)
    with store.begin_read() as db:
        latest_run = stored_runs.get_latest_run(db)
    if latest_run is None:
        raise Refusal("nothing has been monitored yet: `riskwatch run` comes before a drill")
    cohort, settings = load_run_cohort(store, latest_run), store.workspace.settings
    drill = Drill(cohort, settings, seed)
    print_notice("These figures are simulated. Nothing is stored, and nobody is alerted.")

    worker_count = min(workers or get_default_worker_count(), runs)
    with open_worker_pool(drill, worker_count, show_progress) as worker_pool:
        jobs = [(run_index,) for run_index in range(runs)]
        results = worker_pool.map_jobs(Drill.run_simulation, jobs, "Simulating")
    false_alarm_counts = sum((run.false_alarms for run in results), Counter[Cause]())
    simulated_years = runs * MONITORED_YEARS
    causes = Cause.HOSPITAL, Cause.MODEL, Cause.DATA
    print_table(
        [f"Nothing wrong, {simulated_years:,.0f} years", "False alarms a year (95% interval)"],
        [
            *(
                (cause.value, describe_rate(false_alarm_counts[cause], simulated_years))
                for cause in causes
            ),
            ("all causes", describe_rate(false_alarm_counts.total(), simulated_years)),
            ("budget", f"{compute_total_budget(cohort, settings.surveillance):.2f}"),
        ],
    )
    rows = []
    for scenario_name in results[0].delays:
        delays = [run.delays[scenario_name] for run in results]
        detected_text = f"{sum(delay <= HORIZON_MONTHS for delay in delays)} of {runs}"
        rows.append((scenario_name, describe_delays(delays, HORIZON_MONTHS), detected_text))
    print_table(["Fault", "Median months to alarm (95% interval)", "Found in three years"], rows)
