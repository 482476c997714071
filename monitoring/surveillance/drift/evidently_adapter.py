"""Adapter for Evidently. No other module imports it.

The import takes seconds, so import this module only to render a page. `monitoring/__init__.py`
disables Evidently's telemetry.
"""

import warnings
from collections.abc import Sequence
from html import escape

import pandas as pd
from evidently import DataDefinition, Dataset, Report
from evidently.core.metric_types import SingleValue, SingleValueCalculation, SingleValueMetric
from evidently.core.report import Context
from evidently.presets import DataDriftPreset

from monitoring import metrics

# Evidently's defaults for large samples. For small samples it would switch to p-values, which are
# not comparable between runs.
NUMERIC_METHOD, CATEGORICAL_METHOD = "wasserstein", "jensenshannon"
_CONTENT_SECURITY_POLICY = (
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
    "script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    'img-src data: blob:; font-src data:">'
)
_HEADING_TEMPLATE = (
    '<header style="font:16px/1.5 system-ui,sans-serif;padding:0 16px;max-width:60em">'
    '<h1 style="font-size:1.4em">{title}</h1><p>{preface}</p></header>'
)


def compute_cem(cases: pd.DataFrame, threshold: float | None) -> float | None:
    """Return the CEM of the `outcome` and `risk` columns, or None if it is undefined."""
    estimates = metrics.evaluate(
        cases["outcome"], cases["risk"], metrics=["cem"], threshold=threshold, bootstrap=0
    )
    return estimates["cem"].value


class ClinicalEffectiveness(SingleValueMetric):
    """The CEM of the additional dataset called `label`, from its `outcome` and `risk` columns."""

    label: str
    threshold: float | None = None


class ClinicalEffectivenessCalculation(SingleValueCalculation[ClinicalEffectiveness]):
    def calculate(
        self, context: Context, current_data: Dataset, reference_data: Dataset | None
    ) -> SingleValue:
        cases = context.additional_data[self.metric.label].as_dataframe()
        return self.result(compute_cem(cases, self.metric.threshold))

    def display_name(self) -> str:
        return self.metric.label


def render_page(
    reference: pd.DataFrame,
    current: pd.DataFrame,
    scored_cases: Sequence[tuple[str, float | None, pd.DataFrame]],
    title: str,
    preface: str,
) -> str:
    """Render a CEM for each (label, threshold, cases), and the drift table, as HTML.

    `title` and `preface` are plain text.
    """
    numeric_columns = list(current.select_dtypes(float))
    categorical_dtypes = {name: object for name in current if name not in numeric_columns}
    definition = DataDefinition(
        numerical_columns=numeric_columns, categorical_columns=list(categorical_dtypes)
    )
    reference_dataset, current_dataset = (
        Dataset.from_pandas(frame.astype(categorical_dtypes), data_definition=definition)
        for frame in (reference, current)
    )
    cem_metrics = [
        ClinicalEffectiveness(label=label, threshold=threshold)
        for label, threshold, _ in scored_cases
    ]
    preset = DataDriftPreset(num_method=NUMERIC_METHOD, cat_method=CATEGORICAL_METHOD)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # its correlations warn about constant columns
        snapshot = Report([*cem_metrics, preset]).run(
            current_dataset,
            reference_dataset,
            additional_data={label: cases for label, _, cases in scored_cases},
        )
        html: str = snapshot.get_html_str(as_iframe=False)
    heading = _HEADING_TEMPLATE.format(title=escape(title), preface=escape(preface))
    html = html.replace(
        "<head>", f"<head>{_CONTENT_SECURITY_POLICY}<title>{escape(title)}</title>", 1
    )
    return html.replace("<body>", f"<body>{heading}", 1)
