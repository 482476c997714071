"""The operators' metric explorer and hospital-by-month maps."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Response

from monitoring.documents.blocks import Block
from monitoring.domain.settings.surveillance import DRIFT_METRIC, MONITORED_METRICS
from monitoring.registry import model_versions
from monitoring.reports import explorer
from monitoring.reports.explorer import Selection
from monitoring.store import cases, drift, metrics, runs
from monitoring.store.users import Role
from monitoring.web.authorization import allow_roles
from monitoring.web.request_context import RequestContext, RequestContextDependency

router = APIRouter(prefix="/trends")

MAX_PLOTTED_HOSPITALS = 6  # the palette's number of colours


@dataclass
class SelectionQuery:
    metric: str = ""
    model: str = ""
    window: str = "12m"
    variable: str = ""


@router.get("")
@allow_roles(Role.OPERATOR)
def show_explorer(
    context: RequestContextDependency,
    query: Annotated[SelectionQuery, Depends()],
    hospital: Annotated[list[str] | None, Query()] = None,
) -> Response:
    form = _build_form(
        context, query, {n: spec.label for n, spec in explorer.MEASURE_SPECS.items()}
    )
    get_name, blocks, error_message = context.settings.get_hospital_name, [], None
    with context.store.begin_read() as db:
        codes = cases.list_hospital_codes(db)
        selected_codes = [code for code in sorted(codes) if code in (hospital or ())]
        if len(selected_codes) > MAX_PLOTTED_HOSPITALS:
            error_message = (
                f"The first {MAX_PLOTTED_HOSPITALS} of {len(selected_codes)} hospitals are "
                "plotted. The map shows them all."
            )
        if form["run"]:
            blocks = explorer.build_trend_blocks(
                db,
                form["run"].id,
                form["selection"],
                selected_codes[:MAX_PLOTTED_HOSPITALS],
                get_name,
            )
    return context.render_page(
        "trends.html",
        **form,
        blocks=blocks,
        error_message=error_message,
        hospitals={code: get_name(code) for code in sorted(codes)},
        selected_codes=selected_codes,
    )


@router.get("/map")
@allow_roles(Role.OPERATOR)
def show_maps(
    context: RequestContextDependency, query: Annotated[SelectionQuery, Depends()]
) -> Response:
    metric_labels = {name: explorer.MEASURE_SPECS[name].label for name in MONITORED_METRICS}
    form = _build_form(context, query, metric_labels, default_metric="calibration_slope")
    fit, blocks = form["selection"], list[Block]()
    with context.store.begin_read() as db:
        for selection in (fit, replace(fit, metric=DRIFT_METRIC)) if form["run"] else ():
            blocks += explorer.build_map_blocks(
                db, form["run"].id, selection, context.settings.get_hospital_name
            )
    return context.render_page("trends.html", **form, blocks=blocks, hospitals=None)


def _build_form(
    context: RequestContext,
    query: SelectionQuery,
    metric_labels: dict[str, str],
    default_metric: str = "cem",
) -> dict[str, Any]:
    """Return the template's variables: the latest run, the valid choices and the selection."""
    dictionary = context.store.workspace.dictionary
    with context.store.begin_read() as db:
        run = runs.get_latest_run(db)
        outcome_by_model = metrics.get_measured_outcomes(db)
        benchmarks = model_versions.load_benchmarks(db, dictionary.outcomes)
        variables = drift.list_variables(db)
    choices = {
        "metric": metric_labels,
        "model": {name: name for name in outcome_by_model},
        "window": explorer.WINDOW_LABELS,
        "variable": {"": "All inputs together"}
        | dict(sorted(((name, dictionary.get_label(name)) for name in variables), key=_get_label)),
    }
    for name, value in vars(query).items():
        if (value or name == "window") and value not in choices[name]:
            raise HTTPException(400, f"The value of {name} is not one of the form’s choices.")
    model = query.model or next(iter([*benchmarks, *outcome_by_model]), "")
    outcome = dictionary.outcomes.get(outcome_by_model.get(model, ""))
    if outcome and default_metric not in outcome.family.metrics:
        default_metric = outcome.family.report_metrics[0]
    selection = Selection(
        query.metric or default_metric,
        model,
        query.window,
        query.variable,
        choices["variable"][query.variable],
    )
    return {"run": run, "choices": choices, "selection": selection}


def _get_label(choice: tuple[str, str]) -> str:
    return choice[1].casefold()
