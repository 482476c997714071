"""Letters to hospitals, from templates that an audit can edit."""

import re
from datetime import date
from pathlib import Path
from string import Template
from urllib.parse import urlencode

from monitoring.documents.formatters import format_date, format_interval
from monitoring.domain.config_files import StrictModel
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.files import write_atomically
from monitoring.domain.settings.outliers import OutlierPolicy, ReviewStage
from monitoring.domain.workspace import Workspace
from monitoring.outliers.register import ReviewRecord
from monitoring.store.outliers import ReviewEvent
from monitoring.store.schema.outliers import ReviewResult

LETTERS_FILE = "letters.toml"
DEFAULT_LETTERS_PATH = Path(__file__).with_name(LETTERS_FILE)
TEMPLATE_NAMES = {  # by the stage that the letter starts
    ReviewStage.DATA_CHECK: "notification",
    ReviewStage.RESPONSE: "reanalysis",
    ReviewStage.CONFIRMED: "confirmed",
    ReviewStage.DISMISSED: "dismissed",
}


class LetterTemplates(StrictModel):
    notification: str
    reanalysis: str
    confirmed: str
    dismissed: str


def install_templates(workspace: Workspace) -> None:
    """Copy the default templates into `workspace`, unless it has its own."""
    if not (path := workspace.root / LETTERS_FILE).exists():
        write_atomically(path, DEFAULT_LETTERS_PATH.read_bytes())


def get_entry_path(review_id: int, hospital: str) -> str:
    """Return the portal's path for one hospital's entry."""
    return f"/outliers/{review_id}/hospital?{urlencode({'code': hospital})}"


def format_limit(coverage: float) -> str:
    return f"{100 * coverage:g}%"


def describe_result(result: ReviewResult, policy: OutlierPolicy, event_label: str) -> str:
    """Return one sentence that defines `result` under `policy`."""
    alert_limit, alarm_limit = format_limit(policy.alert_limit), format_limit(policy.alarm_limit)
    excess_text = f"There were more {event_label} than expected, beyond the"
    return {
        ReviewResult.ALARM: f"{excess_text} {alarm_limit} limit.",
        ReviewResult.ALERT: f"{excess_text} {alert_limit} limit.",
        ReviewResult.REPEAT_ALERT: (
            f"{excess_text} {alert_limit} limit, as in a recent review, whose period may overlap."
        ),
        ReviewResult.NON_PARTICIPATION: (
            f"Under {format_limit(policy.min_completeness)} of the usual cases were submitted "
            "with an outcome and a risk."
        ),
        ReviewResult.POSITIVE: (
            f"There were fewer {event_label} than expected, beyond the {alarm_limit} limit."
        ),
        ReviewResult.INCOMPLETE: "Missing, faulty or unchecked data could change the result.",
        ReviewResult.WITHIN: "The result is within the policy’s limits.",
        ReviewResult.TOO_FEW: f"Too few {event_label} were expected to show a difference.",
    }[result]


def render_letter(workspace: Workspace, record: ReviewRecord, event: ReviewEvent) -> str:
    """Return the letter that `event` issues, or "" if it issues none."""
    if event.stage not in TEMPLATE_NAMES:
        return ""
    path, name = workspace.root / LETTERS_FILE, TEMPLATE_NAMES[event.stage]
    templates = LetterTemplates.from_file(path if path.exists() else DEFAULT_LETTERS_PATH)
    template = Template(getattr(templates, name))
    values = _get_placeholder_values(workspace, record, event)
    if not template.is_valid():
        raise ConfigurationError(f"{path}: {name}: a $ starts no placeholder: write $$ instead")
    if unknown_names := set(template.get_identifiers()) - values.keys():
        raise ConfigurationError(
            f"{path}: {name}: there is no placeholder ${min(unknown_names)}: "
            f"choose from {', '.join(values)}"
        )
    return re.sub(r"\n{3,}", "\n\n", template.substitute(values).replace("\r\n", "\n")).strip()


def _get_placeholder_values(
    workspace: Workspace, record: ReviewRecord, event: ReviewEvent
) -> dict[str, str]:
    context, code = record.analysis.context, event.hospital
    row, result = record.analysis.results.loc[code], record.analysis.get_result(code)
    counts_text = "No case had both an outcome and a predicted risk."
    if row["n"]:
        counts_text = (
            f"In {row['n']:,} cases, {row['observed']:,} {context.event_label} were observed and "
            f"{row['expected']:,.1f} expected: a ratio of "
            f"{format_interval(row['oe'], row['oe_low'], row['oe_high'])}."
        )
    return {
        "audit": context.title + (" (simulated data)" if context.is_simulated else ""),
        "hospital": row["name"],
        "outcome": context.outcome_label,
        "period": record.period_label,
        "result": result,
        "meaning": describe_result(result, record.review.policy, context.event_label),
        "counts": counts_text,
        "first_result": record.entries[code].first_result,
        "date": format_date(date.today()),
        "due": format_date(event.due) if event.due else "",
        "note": event.note,
        "sender": event.actor or "The operators",
        "link": workspace.settings.portal.base_url + get_entry_path(event.review, code),
    }
