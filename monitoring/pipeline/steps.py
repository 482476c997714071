"""The order of the pipeline's steps. `runner` executes it, and the DAGs' tasks are built from it.

Files are ingested and runs are planned. `RUN_STEPS` then execute the plan, due models are
retrained, and `PUBLISH_STEPS` report the latest run. The DAG processor imports this module, so it
imports no step's implementation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.pipeline.step_logging import log_step

if TYPE_CHECKING:
    from monitoring.pipeline.execution import RunExecutor
    from monitoring.pipeline.post_run import PostRunSteps


@dataclass(frozen=True)
class RunStep:
    """A step that executes part of a plan. It starts when the previous step has finished."""

    name: str  # also the Airflow task id
    action: Callable[[RunExecutor, Sequence[str], ProgressCallback], None]
    is_per_model: bool = False  # if true, each model may be processed by a different worker
    queues_messages: bool = False

    def execute(
        self,
        executor: RunExecutor,
        model_names: Sequence[str],
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        with log_step(self.name):
            self.action(executor, model_names, progress)


@dataclass(frozen=True)
class PublishStep:
    """A step that reports a finished run. The DAG runs it even if the previous step failed."""

    name: str  # also the Airflow task id
    action: Callable[[PostRunSteps, bool, ProgressCallback], None]

    def execute(
        self,
        post_run: PostRunSteps,
        *,
        write_pages: bool = True,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        with log_step(self.name):
            self.action(post_run, write_pages, progress)


def _score_models(
    executor: RunExecutor, model_names: Sequence[str], progress: ProgressCallback
) -> None:
    for model in progress(model_names, "Scoring"):
        executor.score_model(model)


def _detect_incidents(executor: RunExecutor, _: Sequence[str], progress: ProgressCallback) -> None:
    executor.detect_incidents(progress)


def _measure_models(
    executor: RunExecutor, model_names: Sequence[str], progress: ProgressCallback
) -> None:
    for model in model_names:
        executor.measure_model(model, progress)


def _measure_drift(post_run: PostRunSteps, write_pages: bool, progress: ProgressCallback) -> None:
    if write_pages or post_run.run.live:
        post_run.measure_importance(progress)
    if write_pages and post_run.publishes_drift_page and post_run.has_drift():
        post_run.write_drift_page()


def _write_reports(post_run: PostRunSteps, write_pages: bool, progress: ProgressCallback) -> None:
    if write_pages:
        post_run.publish_edition(progress)


RUN_STEPS = (
    RunStep("score", _score_models, is_per_model=True),
    RunStep("detect", _detect_incidents, queues_messages=True),
    RunStep("measure", _measure_models, is_per_model=True),
)
PUBLISH_STEPS = (
    PublishStep("measure_drift", _measure_drift),
    PublishStep("write_reports", _write_reports),
)
