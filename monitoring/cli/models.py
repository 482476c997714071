"""`riskwatch models`: the registry, retraining, and decisions about candidates."""

import getpass
import sys
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    make_date_option,
    open_store,
    print_notice,
    print_table,
)
from monitoring.cli.input_files import make_input_argument
from monitoring.domain.errors import Refusal

if TYPE_CHECKING:
    from monitoring.documents.blocks import Section
    from monitoring.store.database import Store

app = typer.Typer()
group = typer.Typer(help="List, add, retrain, approve and roll back models.", no_args_is_help=True)
app.add_typer(group, name="models")

ModelNameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="As shown by `models list`.")
]
ActorOption = Annotated[str | None, typer.Option(help="Who is acting.", show_default="your login")]
ReasonOption = Annotated[str, typer.Option("--reason", "--note", help="For the model's history.")]
CandidateVersionOption = Annotated[
    int | None, typer.Option(help="Refuse unless this is still the candidate.")
]


@group.command("list", epilog=format_examples("models list", "models list --all"))
def list_models(
    everything: Annotated[
        bool, typer.Option("--all", help="Include retired and rejected versions.")
    ] = False,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """List the live versions, and the candidates that wait for approval."""
    from monitoring.registry import model_versions
    from monitoring.store import models

    with open_store(workspace).begin_read() as db:
        versions, benchmarks = models.list_versions(db), model_versions.list_current_benchmarks(db)
    if not versions:
        return print_notice("No models yet: `riskwatch run` deploys those in riskwatch.toml.")
    rows = [
        (
            *(version.name, version.version, version.outcome, version.kind),
            version.state
            + (", benchmark" if version.state == "live" and version.name in benchmarks else ""),
            version.trained_to,
        )
        for version in sorted(versions, key=lambda version: version.name)
        if everything or version.state in ("live", "candidate")
    ]
    return print_table(["Name", "Version", "Outcome", "Made as", "State", "Trained to"], rows)


@group.command(
    "show", epilog=format_examples("models show xgboost", "models show xgboost --version 1")
)
def show_model(
    name: ModelNameArgument,
    version: Annotated[
        int | None,
        typer.Option(help="Its number.", show_default="the candidate, or else the live one"),
    ] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Show a version's card, and how it compared with the version before it."""
    _print_model_version(open_store(workspace), name, version)


@group.command(
    "add",
    epilog=format_examples(
        "models add coefficients.csv --name regional --outcome death --external",
        "models add model.json --name xgboost --trained-to 2018-12-31",
        "models add pipeline.skops --outcome death --trained-to 2018-12-31",
    ),
)
def add_model(
    file: Annotated[
        Path,
        make_input_argument("Coefficients, XGBoost's JSON, a skops file, or a study's model."),
    ],
    name: Annotated[
        str | None,
        typer.Option(help="Under a name in use, it is a candidate.", show_default="the file's"),
    ] = None,
    outcome: Annotated[str | None, typer.Option(help="What it predicts.")] = None,
    trained_from: Annotated[date | None, make_date_option("Its first training case.")] = None,
    trained_to: Annotated[date | None, make_date_option("Its last training case.")] = None,
    external: Annotated[
        bool, typer.Option("--external", help="It was trained on none of this workspace's cases.")
    ] = False,
    by: ActorOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Register your own model. It is never evaluated on its training cases."""
    from monitoring.pipeline import manual_model_actions
    from monitoring.registry import model_versions

    if external and (trained_from or trained_to):
        raise typer.BadParameter("give --external or the training dates, not both")
    store, name = open_store(workspace), name or "_".join(file.name.partition(".")[0].split())
    version, is_new = manual_model_actions.import_model(
        store, file, name, outcome, _resolve_actor(by),
        trained_from=trained_from, trained_to=trained_to, external=external,
    )  # fmt: skip
    if not is_new:
        return print(f"This is version {version.version} of {name} already. Nothing has changed.")
    with store.begin_read() as db:
        monitored_until = model_versions.get_latest_run_date(db)
    if version.state == "candidate" and monitored_until:
        manual_model_actions.retrain_model(store, name)
    _print_model_version(store, name, version.version)
    return print(f"Registered as version {version.version} of {name}.")


@group.command(
    "retrain",
    epilog=format_examples("models retrain xgboost", "models retrain stay --since 2018-04-01"),
)
def retrain_model(
    name: ModelNameArgument,
    since: Annotated[
        date | None,
        make_date_option("Use cases from this day, not from an alarm's estimated start."),
    ] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Fit every update strategy now, and select the simplest that is significantly better."""
    from monitoring.pipeline import manual_model_actions
    from monitoring.registry import model_summary

    store = open_store(workspace)
    print_notice(f"Fitting and comparing updates of {name}...")
    decision = manual_model_actions.retrain_model(store, name, since)
    _print_sections(model_summary.summarise_decision(decision))
    if decision.candidate and not decision.promoted:
        print(f"To read the full comparison and decide: riskwatch models approve {name}")


@group.command(
    "approve", epilog=format_examples('models approve xgboost --version 2 --by "Audit lead"')
)
def approve_candidate(
    name: ModelNameArgument,
    version: CandidateVersionOption = None,
    by: ActorOption = None,
    reason: ReasonOption = "",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at a terminal.")] = False,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Show the comparison of the candidate, or of a rolled-back version, and make it live."""
    from monitoring.registry import promotion

    store = open_store(workspace)
    approve = promotion.reinstate_version
    if version is None or not promotion.is_rolled_back(store, name, version):
        approve = promotion.approve_candidate
        version = promotion.get_candidate(store, name, version).version
    _print_model_version(store, name, version)
    if sys.stdin.isatty() and not yes:
        typer.confirm(f"Make version {version} of {name} live?", abort=True, err=True)
    print(approve(store, name, version, _resolve_actor(by), reason).summary)


@group.command(
    "reject", epilog=format_examples('models reject xgboost --reason "Wait for the coding review."')
)
def reject_candidate(
    name: ModelNameArgument,
    version: CandidateVersionOption = None,
    by: ActorOption = None,
    reason: ReasonOption = "",
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Reject the candidate. The live version does not change."""
    from monitoring.registry import promotion

    store = open_store(workspace)
    version = promotion.get_candidate(store, name, version).version
    promotion.reject_candidate(store, name, version, _resolve_actor(by), reason)
    print(f"Version {version} of {name} is rejected.")


@group.command("rollback", epilog=format_examples("models rollback xgboost"))
def roll_back_model(
    name: ModelNameArgument,
    by: ActorOption = None,
    reason: ReasonOption = "",
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Return to the version that was live before. Past predictions do not change."""
    from monitoring.registry import promotion

    print(
        promotion.roll_back_model(open_store(workspace), name, _resolve_actor(by), reason).summary
    )


@group.command("retire", epilog=format_examples("models retire regional"))
def retire_model(
    name: ModelNameArgument,
    by: ActorOption = None,
    reason: ReasonOption = "",
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Stop monitoring a model permanently. Its history and results are kept."""
    from monitoring.registry import promotion

    promotion.retire_model(open_store(workspace), name, _resolve_actor(by), reason)
    print(f"{name} is retired from the next run.")


@group.command("benchmark", epilog=format_examples("models benchmark regional"))
def set_benchmark(
    name: ModelNameArgument,
    by: ActorOption = None,
    reason: ReasonOption = "",
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Use this model as the benchmark for hospitals from the next run."""
    from monitoring.registry import deployment

    deployment.set_benchmark(open_store(workspace), name, _resolve_actor(by), reason)
    print(f"{name} is the benchmark from the next run.")


@group.command(
    "history", epilog=format_examples("models history", "models history xgboost --on 2019-03-03")
)
def show_model_history(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this model.")] = None,
    on: Annotated[
        date | None, make_date_option("Say which version scored this day's cases.")
    ] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Show each deployment event with its actor and time, or which version scored a date."""
    from monitoring.registry.model_versions import ModelLineage
    from monitoring.store import models

    with open_store(workspace).begin_read() as db:
        lineages = [
            ModelLineage.from_database(db, model_name)
            for model_name in ([name] if name else models.list_model_names(db))
        ]
    if not lineages:
        raise Refusal("there are no models yet: `riskwatch run` deploys those in riskwatch.toml")
    if on:
        return print("\n".join(lineage.describe_scoring_version(on) for lineage in lineages))
    events = sorted(
        (event for lineage in lineages for event in lineage.events), key=lambda event: event.id
    )
    rows = [
        (
            *(event.effective or "the start", event.name, event.version, event.action, event.actor),
            *(event.at and f"{event.at:%Y-%m-%d %H:%M}", event.reason),
        )
        for event in events
    ]
    return print_table(["From", "Model", "Version", "What", "Who", "Acted (UTC)", "Why"], rows)


def _resolve_actor(actor_name: str | None) -> str:
    return getpass.getuser() if actor_name is None else actor_name


def _print_model_version(store: Store, name: str, version_number: int | None) -> None:
    from monitoring.registry import model_summary, model_versions
    from monitoring.store import models

    with store.begin_read() as db:
        lineage = model_versions.ModelLineage.from_database(db, name)
        decisions = models.list_decisions(db, name)
        version = (
            lineage.candidate or lineage.live_version
            if version_number is None
            else lineage.get_version(version_number)
        )
        model_versions.read_verified_artefact(db, version)
    version_decisions = [
        decision for decision in decisions if decision.candidate == version.version
    ]
    _print_sections(model_summary.summarise_version(version, version_decisions))
    if version.state == "live" and decisions and decisions[-1] not in version_decisions:
        _print_sections(model_summary.summarise_decision(decisions[-1]))


def _print_sections(sections: Sequence[Section]) -> None:
    from monitoring.documents.blocks import Table, Text

    for section in sections:
        typer.secho(section.title, bold=True)
        for block in section.blocks:
            if isinstance(block, Text):
                print(block.text)
            elif isinstance(block, Table):
                print_table(block.columns, [[*map(str, row)] for row in block.rows])
        if not any(isinstance(block, Table) for block in section.blocks):
            print()
