"""`riskwatch score`: applies a published score or a registered model to any file."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from monitoring.cli.common import (
    CURRENT_DIRECTORY,
    WorkspaceOption,
    format_examples,
    open_store,
    print_notice,
)
from monitoring.cli.input_files import make_input_argument, print_skipped_rows
from monitoring.domain.errors import InputError, Refusal

if TYPE_CHECKING:
    from monitoring.pipeline.file_scoring import PublishedScoreScorer, RegisteredModelScorer

app = typer.Typer()

DecimalMark = Literal[".", ","] | None


@app.command(
    "score",
    epilog=format_examples(
        "score patients.csv --model euroscore2 > scored.csv",
        "score patients.xlsx --model euroscore_additive --risk-group",
        "score april.csv --model xgboost --version 1 --workspace audit",
    ),
)
def score_file(
    file: Annotated[Path, make_input_argument("A CSV file or spreadsheet, one row for each case.")],
    model: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="A published score, such as chads2, or a workspace's model."
        ),
    ],
    version: Annotated[
        int | None, typer.Option(min=1, help="Of a workspace's model.", show_default="the live one")
    ] = None,
    published: Annotated[
        bool, typer.Option("--published", help="Not the workspace's recalibration of the score.")
    ] = False,
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Take absent columns as normal or typical.")
    ] = False,
    risk_group: Annotated[
        bool, typer.Option("--risk-group", help="Add the additive EuroSCORE's risk group too.")
    ] = False,
    decimal: Annotated[
        DecimalMark, typer.Option(help="The decimal mark, if it is ambiguous.")
    ] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Print a file's rows as CSV, with a column of scores added."""
    import numpy as np
    import pandas as pd

    from monitoring.documents.spreadsheets import write_csv
    from monitoring.intake.readers.file_reader import read_table
    from monitoring.intake.readers.typed_columns import read_columns
    from monitoring.scores import euroscore_risk_group

    if published and version:
        raise typer.BadParameter("a score as published has no --version")
    if risk_group and model != "euroscore_additive":
        raise typer.BadParameter("only euroscore_additive has a --risk-group")
    scorers = _find_scorers(model, version, published or risk_group, decimal, workspace)
    table = read_table(file, encoding=next(iter(scorers.values())).conventions.encoding)
    print_skipped_rows(table)
    if table.frame.empty:
        raise InputError(f"{table.name} has a header but no cases: export it again")
    # Rejects rows whose cell count differs from the header's.
    read_columns(table, declared_only=True)
    headers_by_scorer = {title: scorer.match_headers(table) for title, scorer in scorers.items()}
    # A name can match both a workspace model and a published score. Select the scorer with the
    # largest share of its columns in the file.
    title = max(
        headers_by_scorer,
        key=lambda scorer_title: np.mean(
            [bool(header) for header in headers_by_scorer[scorer_title].values()]
        ),
    )
    missing_columns = [name for name, header in headers_by_scorer[title].items() if not header]
    if missing_columns and (
        not allow_missing or len(missing_columns) == len(headers_by_scorer[title])
    ):
        raise InputError(
            f"{table.name} lacks columns that {model} reads ({', '.join(missing_columns)}): "
            "add or rename "
            "them, or give --allow-missing to take some as normal"
        )
    scoring_result = scorers[title].score_table(table)

    values = pd.Series(scoring_result.values)
    added_columns = {model: values.astype("Int64") if (values.dropna() % 1 == 0).all() else values}
    if risk_group:
        added_columns["risk_group"] = pd.Series(euroscore_risk_group(scoring_result.values))
    rows = table.frame
    for name in added_columns.keys() & set(rows):
        renamed_column = f"{name}_given"
        while renamed_column in rows:
            renamed_column += "_"
        rows = rows.rename(columns={name: renamed_column})
        print_notice(f"The file's own column {name} is kept as {renamed_column}.")
    write_csv(pd.concat([rows, pd.DataFrame(added_columns)], axis=1), sys.stdout)
    print_notice(f"Scored {values.count():,} of {len(values):,} rows with {title}.")
    for note in scoring_result.notes:
        print_notice(note)


def _find_scorers(
    name: str,
    version: int | None,
    published_only: bool,
    decimal: DecimalMark,
    workspace_directory: Path,
) -> dict[str, PublishedScoreScorer | RegisteredModelScorer]:
    """Return every scorer that `name` can refer to, keyed by title, the workspace's first."""
    from monitoring.domain.dictionary import Conventions
    from monitoring.domain.workspace import SETTINGS_FILE
    from monitoring.pipeline.file_scoring import PublishedScoreScorer
    from monitoring.scores import SCORES

    scorers: dict[str, PublishedScoreScorer | RegisteredModelScorer] = {}
    if (
        version
        or (workspace_directory / SETTINGS_FILE).exists()
        or (workspace_directory != CURRENT_DIRECTORY and name not in SCORES)
    ):
        scorers |= _find_workspace_scorers(
            name, version, published_only, decimal, workspace_directory
        )
    if name in SCORES and not version:
        scorers[f"{SCORES[name].title}, as published"] = PublishedScoreScorer(
            SCORES[name], Conventions(decimal=decimal)
        )
    if not scorers:
        raise InputError(
            f"there is no published score {name!r}: choose from {', '.join(SCORES)}, "
            "or give the --workspace that has this model"
        )
    return scorers


def _find_workspace_scorers(
    name: str,
    version_number: int | None,
    published_only: bool,
    decimal: DecimalMark,
    workspace_directory: Path,
) -> dict[str, RegisteredModelScorer]:
    from monitoring.models.published import PublishedScore
    from monitoring.pipeline.file_scoring import RegisteredModelScorer
    from monitoring.registry import model_versions
    from monitoring.scores import SCORES
    from monitoring.store import models

    store = open_store(workspace_directory)
    dictionary = store.workspace.dictionary
    dictionary = dictionary.model_copy(update={"decimal": decimal or dictionary.decimal})
    with store.begin_read() as db:
        if not published_only and (
            version_number or name not in SCORES or name in models.list_live_model_names(db)
        ):
            lineage = model_versions.ModelLineage.from_database(db, name)
            if lineage.is_retired and not version_number:
                raise Refusal(f"{name} has been retired: to use it anyway, give its --version")
            version = (
                lineage.get_version(version_number) if version_number else lineage.live_version
            )
            title = f"version {version.version} of {name} ({version.card['description']})"
            return {
                title: RegisteredModelScorer(
                    model_versions.load_model(db, version, dictionary), dictionary
                )
            }
    if name not in dictionary.scores:
        return {}
    mapped_score = PublishedScore.from_dictionary(name, dictionary)
    return {
        f"{mapped_score.get_description()}, as published, "
        "on the registry's columns": RegisteredModelScorer(mapped_score, dictionary)
    }
