"""The risk calculator. Inputs arrive in the request body, and are never stored or logged."""

from typing import Any

from fastapi import APIRouter, HTTPException, Response

from monitoring.domain.errors import Refusal
from monitoring.domain.findings import NATIONAL_SCOPE, Cause
from monitoring.store import alerts, cases
from monitoring.store.users import Role
from monitoring.web.authorization import allow_roles
from monitoring.web.calculator_form import FormValues
from monitoring.web.calculators import Calculator, LiveCalculator, get_calculators
from monitoring.web.request_context import RequestContext, RequestContextDependency, format_sentence

router = APIRouter(prefix="/calculator")


@router.get("")
@allow_roles(Role.OPERATOR, Role.LEAD)
def show_calculator(context: RequestContextDependency, model: str = "") -> Response:
    calculators, selected_key = _select_calculator(context, model)
    return _render_form(
        context, calculators, selected_key, {}, "", result=None, refusal_message=None
    )


@router.post("")
@allow_roles(Role.OPERATOR, Role.LEAD)
def calculate_risk(context: RequestContextDependency, model: str = "") -> Response:
    """Answer for the form's selected model. After a switch, shared questions keep their values."""
    calculators, selected_key = _select_calculator(
        context, context.get_form_value("model") or model
    )
    calculator = calculators[selected_key]
    answers = {
        key: context.get_form_values(f"q:{key}")
        for question in calculator.questions
        for key in (question.name, question.unit_key)
    }
    # Comparing estimates across hospitals would show a lead the other hospitals' performance.
    hospital = context.user.hospital or context.get_form_value("hospital")
    if not context.user.hospital and hospital not in _list_hospital_choices(context, calculator):
        hospital = ""
    try:
        result, refusal_message = calculator.compute_result(answers, hospital), None
    except Refusal as error:
        result, refusal_message = None, format_sentence(error)
    is_live = isinstance(calculator, LiveCalculator)
    answer_context: dict[str, Any] = {
        "result": result,
        "refusal_message": refusal_message,
        "alarm_titles": _get_model_alarm_titles(context) if is_live else {},
    }
    if context.get_form_value("answer_only"):
        return context.render_page("answer.html", **answer_context)
    return _render_form(context, calculators, selected_key, answers, hospital, **answer_context)


def _render_form(
    context: RequestContext,
    calculators: dict[str, Calculator],
    selected_key: str,
    answers: FormValues,
    hospital: str,
    **answer_context: Any,
) -> Response:
    return context.render_page(
        "calculator.html",
        calculators=calculators,
        selected_key=selected_key,
        answers=answers,
        hospital_choices=_list_hospital_choices(context, calculators[selected_key]),
        selected_hospital=hospital,
        **answer_context,
    )


def _list_hospital_choices(context: RequestContext, calculator: Calculator) -> list[str]:
    """Return the hospital codes that the user may select, or none if no model reads one."""
    if not calculator.reads_hospital:
        return []
    if context.user.hospital:
        return [context.user.hospital]
    current_codes = context.settings.current_codes
    with context.store.begin_read() as db:
        return sorted({current_codes.get(code, code) for code in cases.list_hospital_codes(db)})


def _get_model_alarm_titles(context: RequestContext) -> dict[str, str]:
    """Return the title of each model's open alarm, for display beside its estimate."""
    with context.store.begin_read() as db:
        national_incidents = alerts.list_incidents(db, open_only=True, scope=NATIONAL_SCOPE)
    return {
        incident.model: incident.finding.spec.guidance.title
        for incident in national_incidents
        if incident.cause == Cause.MODEL and incident.alarmed
    }


def _select_calculator(context: RequestContext, model: str) -> tuple[dict[str, Calculator], str]:
    calculators = get_calculators(context.store)
    if model and model not in calculators:
        raise HTTPException(404)
    return calculators, model or next(iter(calculators))
