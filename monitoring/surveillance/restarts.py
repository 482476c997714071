"""Looks up when hospitals' alarms were last resolved, after which their tests restart."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date

import numpy as np

from monitoring.domain.findings import Cause, IncidentKey, ScopeLevel


def get_resolution_dates(
    restarts: Mapping[IncidentKey, date],
    hospital_codes: Sequence[str],
    causes_and_topics: Collection[tuple[Cause, str]],
) -> np.ndarray:
    """Return each hospital's latest date under any of `causes_and_topics`, or `date.min`."""
    dates = np.full(len(hospital_codes), np.datetime64(date.min))
    for (cause, scope, topic), resolved_on in restarts.items():
        if (
            (cause, topic) in causes_and_topics
            and scope.level == ScopeLevel.HOSPITAL
            and scope.code in hospital_codes
        ):
            index = hospital_codes.index(scope.code)
            dates[index] = max(dates[index], np.datetime64(resolved_on))
    return dates
