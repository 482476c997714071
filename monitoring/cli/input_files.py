"""Input file arguments, which may be `-` for standard input, or a pipe."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import typer

from monitoring.cli.common import print_notice
from monitoring.domain.errors import InputError

if TYPE_CHECKING:
    from monitoring.domain.settings.intake import FileLimits
    from monitoring.intake.readers.table import Table

STANDARD_INPUT = Path("-")
BLOCK_BYTES = 1 << 20
MAX_ROW_RANGES = 8


def make_input_argument(description: str, **options: Any) -> Any:
    """Return an argument for one or more paths, in which each stream is replaced by a copy."""
    return typer.Argument(
        help=f"{description} Give - for standard input.", callback=_copy_argument, **options
    )


def _copy_argument(context: typer.Context, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return copy_streams(context, value)
    return value and copy_streams(context, [value])[0]


def copy_streams(
    context: typer.Context,
    paths: Sequence[Path],
    create_directory: Callable[[], AbstractContextManager[Any]] = TemporaryDirectory,
    limits: FileLimits | None = None,
) -> list[Path]:
    """Replace each stream in `paths` with a private copy that lasts until the command ends.

    The readers make several passes over a file, which a stream does not allow.
    """
    if paths.count(STANDARD_INPUT) > 1:
        raise InputError("standard input can be read only once: give - once")
    return [
        _copy_stream(path, Path(context.with_resource(create_directory())), limits)
        if path == STANDARD_INPUT or path.is_fifo()
        else path
        for path in paths
    ]


def _copy_stream(path: Path, directory: Path, limits: FileLimits | None) -> Path:
    from monitoring.domain.settings.intake import FileLimits
    from monitoring.intake.readers.limits import check_file_size

    is_standard_input = path == STANDARD_INPUT
    if is_standard_input and sys.stdin.isatty():
        raise InputError("standard input is a terminal: pipe a file into it, or name a file")
    copy_path = directory / ("stdin" if is_standard_input else path.name)
    with (
        nullcontext(sys.stdin.buffer) if is_standard_input else path.open("rb") as stream,
        copy_path.open("wb") as copy,
    ):
        while block := stream.read(BLOCK_BYTES):
            copy.write(block)
            check_file_size(copy_path.name, limits or FileLimits(), copy.tell())
    return copy_path


def print_skipped_rows(table: Table) -> None:
    """Name the rows that were not read as cases, for a command that has no batch report."""
    from monitoring.domain.batch_results import IssueAction, ValidationIssue

    if len(table.skipped_lines):
        issue = ValidationIssue(IssueAction.NOTED, "", "", rows=table.skipped_lines.tolist())
        print_notice(
            "Rows skipped as totals, remarks or repeated headers: "
            f"{issue.format_row_ranges(MAX_ROW_RANGES)}."
        )
