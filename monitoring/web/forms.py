"""The steps that the portal's forms share: confirmation, and showing a refusal in the form."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fastapi import Response

from monitoring.domain.errors import DatabaseError, InputError, Refusal
from monitoring.web.request_context import RequestContext, format_sentence


@dataclass(frozen=True)
class Confirmation:
    """A page that asks for a reason, in the field `note`, before an action is applied."""

    question: str
    consequences: Sequence[str]
    button_label: str
    hidden_fields: Mapping[str, str | int]


def render_confirmation(
    context: RequestContext, confirmation: Confirmation, error_message: str | None = None
) -> Response:
    return context.render_page(
        "confirmation.html",
        400 if error_message else 200,
        error_message=error_message,
        confirmation=confirmation,
    )


def submit_form(
    context: RequestContext,
    apply_action: Callable[[], str],
    render_form: Callable[[str | None], Response],
    confirmation: Confirmation | None = None,
) -> Response:
    """Call `apply_action`, and redirect to the form's page with the message that it returns.

    With a `confirmation`, that page is shown first. After a refusal or a cancellation,
    `render_form` is called with the error message, if any, and the fields keep their values.
    """
    context.draft_slot.delete_draft()  # the request now carries its values
    if context.get_form_value("cancel"):
        return render_form(None)
    if confirmation and not context.get_form_value("confirmed"):
        return render_confirmation(context, confirmation)
    try:
        if confirmation and not context.get_form_value("note").strip():
            raise InputError("a reason is required: say why you are doing this")
        flash_message = apply_action()
    except DatabaseError:  # an outage is not a fault in the form
        raise
    except Refusal as error:
        if confirmation:
            return render_confirmation(context, confirmation, format_sentence(error))
        return render_form(format_sentence(error))
    return context.redirect_to(context.request.url.path, flash_message)
