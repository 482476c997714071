"""The model registry, and decisions about its versions."""

from fastapi import APIRouter, HTTPException, Response

from monitoring.domain.errors import Refusal
from monitoring.domain.findings import Cause, FindingKind
from monitoring.registry import model_versions, promotion
from monitoring.registry.model_versions import ModelLineage
from monitoring.store import alerts, models
from monitoring.store.users import Role
from monitoring.web import forms
from monitoring.web.authorization import allow_roles, keep_unsent_form
from monitoring.web.request_context import RequestContext, RequestContextDependency

router = APIRouter(prefix="/models")

BUTTON_LABELS = {
    "approved": "Approve",
    "approved again": "Approve",
    "rejected": "Reject",
    "rolled back": "Roll back",
}


@router.get("")
@allow_roles(Role.OPERATOR)
def list_models(context: RequestContextDependency) -> Response:
    if context.form_values.get("confirmed"):  # a restored draft
        return forms.render_confirmation(context, _build_confirmation(context))
    return _render_models_page(context)


@router.post("")
@allow_roles(Role.OPERATOR)
@keep_unsent_form
def submit_model_decision(context: RequestContextDependency) -> Response:
    name, version, action = _parse_decision(context)

    def apply_decision() -> str:
        store, actor, reason = context.store, context.user.name, context.get_form_value("note")
        if action == "rolled back":
            _require_live_version(context, name, version)
            promotion.roll_back_model(store, name, actor, reason)
        else:
            decide = {
                "approved": promotion.approve_candidate,
                "approved again": promotion.reinstate_version,
            }.get(action, promotion.reject_candidate)
            decide(store, name, version, actor, reason)
        context.log_access(f"{action} model", f"{name} version {version}")
        return f"Version {version} of {name} is {action}."

    return forms.submit_form(
        context,
        apply_decision,
        lambda _: _render_models_page(context),
        _build_confirmation(context),
    )


def _parse_decision(context: RequestContext) -> tuple[str, int, str]:
    name, version, action = (
        context.form_values.get(field, "") for field in ("name", "version", "action")
    )
    if action not in BUTTON_LABELS or not version.isdecimal() or len(version) > 9:
        raise HTTPException(400, "The form names no version, or no decision.")
    return name, int(version), action


def _build_confirmation(context: RequestContext) -> forms.Confirmation:
    name, version, action = _parse_decision(context)
    with context.store.begin_read() as db:
        lineage = ModelLineage.from_database(db, name)
        is_benchmark = name in model_versions.list_current_benchmarks(db)
    live_version = lineage.live_version.version
    if action == "rejected":
        consequences = [f"Version {live_version} stays live."]
    else:
        successor = lineage.rollback_stack[-2:][0].version if action == "rolled back" else version
        consequences = [
            f"Version {successor} replaces version {live_version} from the day after the latest "
            "run. Predictions already made do not change."
        ]
        if is_benchmark:
            consequences.append("This is the benchmark: every hospital is compared with it.")
        if lineage.candidate and action != "approved":
            consequences.append(f"The candidate, version {lineage.candidate.version}, is rejected.")
    return forms.Confirmation(
        f"{BUTTON_LABELS[action]} version {version} of {name}?",
        consequences,
        BUTTON_LABELS[action],
        {"name": name, "version": version, "action": action},
    )


def _require_live_version(context: RequestContext, name: str, version: int) -> None:
    """Raise unless `version` is live, so that a repeated request rolls back only once."""
    with context.store.begin_read() as db:
        if ModelLineage.from_database(db, name).live_version.version != version:
            raise Refusal(f"version {version} of {name} is no longer live")


def _render_models_page(context: RequestContext) -> Response:
    with context.store.begin_read() as db:
        lineages = [
            ModelLineage.from_database(db, name) for name in models.list_live_model_names(db)
        ]
        benchmarks = model_versions.list_current_benchmarks(db)
        incidents = alerts.list_incidents(db, open_only=True)
    alarms_by_model = {
        lineage.name: [
            incident
            for incident in incidents
            if incident.alarmed
            and (
                (incident.cause, incident.model) == (Cause.MODEL, lineage.name)
                or (incident.kind, incident.subject) == (FindingKind.UNUSABLE_MODEL, lineage.name)
            )
        ]
        for lineage in lineages
    }
    return context.render_page(
        "models.html",
        lineages=lineages,
        benchmarks=benchmarks,
        alarms_by_model=alarms_by_model,
        candidates=promotion.list_candidates(context.store),
    )
