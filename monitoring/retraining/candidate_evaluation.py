"""Evaluates updates by paired loss differences, with AUC, calibration and fairness guards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
import pandas as pd

from monitoring import metrics
from monitoring.domain.cohort import BoolArray, FloatArray
from monitoring.models.regression import fit_intercept_shift
from monitoring.registry.comparison_results import (
    LIVE_VERSION_NAME,
    CandidateResult,
    GainInterval,
    GroupCalibration,
    ModelComparison,
    ParityRatios,
)
from monitoring.retraining.sample_selection import RetrainingSample
from monitoring.surveillance.subgroups import Subgroups

# The limit on an update's AUC loss, and the stricter limit for a statistically significant loss.
MAX_AUC_LOSS, MAX_SIGNIFICANT_AUC_LOSS = 0.01, 0.002
GUARD_ALPHA = 0.05  # one-sided, and divided among the groups that a guard tests
MIN_EXPECTED_EVENTS = 5
DEFAULT_FLAGGED_SHARE = 0.05  # for fairness, when the live version has no threshold


def compute_paired_interval(differences: FloatArray, confidence: float) -> GainInterval:
    """Return the mean of `differences` per 1,000 cases, with its confidence interval."""
    mean = 1000 * float(differences.mean())
    standard_error = 1000 * float(differences.std() / np.sqrt(max(len(differences) - 1, 1)))
    half_width = NormalDist().inv_cdf((1 + confidence) / 2) * standard_error
    return GainInterval(mean, mean - half_width, mean + half_width)


@dataclass(frozen=True)
class CandidateEvaluator:
    """Compares each update's predictions with the live version's on one sample."""

    sample: RetrainingSample
    update_predictions: Mapping[str, FloatArray]  # by update name, simplest first
    threshold: float | None  # the live version's
    refit_indices: Sequence[int] = ()  # row indices at which the updates were refitted

    def compute_gain(
        self, name: str, confidence: float, baseline: str = LIVE_VERSION_NAME
    ) -> GainInterval:
        """Return the loss of `baseline` minus the loss of `name`, per 1,000 cases."""
        return compute_paired_interval(self._losses[baseline] - self._losses[name], confidence)

    def compare_updates(
        self, confidence: float, notes: tuple[str, ...] = (), *, required_update: str | None = None
    ) -> ModelComparison:
        """Compare the updates with the live version, and select at most one.

        An update is eligible if its gain is significantly positive and it passes every guard. The
        simplest eligible update that no other significantly outperforms is selected.
        `required_update` names an update that another test has shown to be necessary: any positive
        gain is enough for it.
        """
        gains = {name: self.compute_gain(name, confidence) for name in self.update_predictions}
        guard_failures = {name: self._check_guards(name) for name in self.update_predictions}
        improving_names = [
            name
            for name, gain in gains.items()
            if (gain.value if name == required_update else gain.low) > 0
        ]
        eligible_names = [name for name in improving_names if not guard_failures[name]]
        outperformed_by = {
            name: other_name
            for name in eligible_names
            for other_name in eligible_names
            if self.compute_gain(other_name, confidence, baseline=name).low > 0
        }
        selected_name = next((name for name in eligible_names if name not in outperformed_by), None)

        def get_verdict(name: str) -> str:
            if name not in improving_names:
                return "clearly worse" if gains[name].high < 0 else "not clearly better"
            if guard_failures[name]:
                return "fails a guard"
            if name in outperformed_by:
                return f"beaten by {outperformed_by[name]}"
            return "chosen" if name == selected_name else "no clear gain over a simpler update"

        results = [
            CandidateResult(
                name=LIVE_VERSION_NAME, figures=self._compute_metrics(self.sample.live_predictions)
            )
        ] + [
            CandidateResult(
                name=name,
                gain=gains[name],
                figures=self._compute_metrics(risk),
                objections=guard_failures[name],
                verdict=get_verdict(name),
            )
            for name, risk in self.update_predictions.items()
        ]
        reported_risk = self.update_predictions[selected_name or max(gains, key=gains.__getitem__)]
        return ModelComparison(
            first_day=self.sample.days[0].item(),
            last_day=self.sample.days[-1].item(),
            cases=len(self.sample),
            events=self.sample.event_count,
            confidence=confidence,
            contenders=tuple(results),
            chosen=selected_name,
            groups=tuple(
                self._compute_group_calibration(label, reported_risk) for label in self._subgroups
            ),
            parity=self._compute_parity(reported_risk),
            notes=notes,
        )

    @cached_property
    def _losses(self) -> dict[str, FloatArray]:
        risks = {LIVE_VERSION_NAME: self.sample.live_predictions, **self.update_predictions}
        return {
            name: self.sample.family.compute_losses(self.sample.outcome, p)
            for name, p in risks.items()
        }

    def _compute_metrics(self, risk: FloatArray) -> dict[str, float | None]:
        family = self.sample.family
        estimates = metrics.evaluate(
            self.sample.outcome,
            risk,
            metrics=family.retraining_metrics,
            bootstrap=0,
            kind=family.kind,
        )
        return {name: estimate.value for name, estimate in estimates.items()}

    def _check_guards(self, name: str) -> tuple[str, ...]:
        risk = self.update_predictions[name]
        return (
            *self._check_discrimination(risk),
            *self._check_calibration(risk),
            *self._check_fairness(name),
        )

    def _check_discrimination(self, risk: FloatArray) -> list[str]:
        if not self.sample.family.is_event:
            return []
        # Intercepts that differ between blocks reorder cases, which no single version would do.
        blocks = (
            np.split(predictions, self.refit_indices)
            for predictions in (risk, self.sample.live_predictions)
        )
        aligned_blocks = [
            self._shift_to_total(p, live_risk)
            for p, live_risk in zip(*blocks, strict=True)
            if len(p)
        ]
        test = metrics.delong_test(
            self.sample.outcome, np.concatenate(aligned_blocks), self.sample.live_predictions
        )
        auc_loss, is_significant = -(test.difference or 0), (test.high or 0) < 0
        exceeds_limit = auc_loss > (MAX_SIGNIFICANT_AUC_LOSS if is_significant else MAX_AUC_LOSS)
        return [f"its AUC is {auc_loss:.3f} lower"] if exceeds_limit else []

    def _check_calibration(self, risk: FloatArray) -> list[str]:
        """Return a message per subgroup with significant and worsened miscalibration.

        An error in the national O/E can mask an existing subgroup error. An update is not penalised
        for exposing one, so its error must also exceed the live version's after both are shifted to
        match the observed total.
        """
        critical_z = NormalDist().inv_cdf(1 - GUARD_ALPHA / (2 * max(len(self._subgroups), 1)))
        case_variances = self.sample.dispersion * self.sample.family.compute_variances(risk)
        outcome, risk_pair, failures = self.sample.outcome, (risk, self.sample.live_predictions), []
        for label, rows in self._subgroups.items():
            observed = outcome[rows].sum()
            expected = risk[rows].sum()
            standard_error = np.sqrt(case_variances[rows].sum())
            if abs(observed - expected) <= critical_z * standard_error:
                continue
            update_error, live_error, aligned_update_error, aligned_live_error = (
                abs(np.log((observed + 0.5) / (p[rows].sum() + 0.5)))
                for p in (
                    *risk_pair,
                    *(self._shift_to_total(predictions, outcome) for predictions in risk_pair),
                )
            )
            if (
                update_error > live_error
                and aligned_update_error > aligned_live_error + standard_error / (expected + 0.5)
            ):
                failures.append(f"its calibration is worse for {label}")
        return failures

    def _shift_to_total(self, risk: FloatArray, target: FloatArray) -> FloatArray:
        family = self.sample.family
        margin = family.apply_link(risk)
        return family.apply_inverse_link(margin + fit_intercept_shift(target, margin, family.kind))

    def _check_fairness(self, name: str) -> list[str]:
        """Return a message per protected group whose loss is significantly higher."""
        groups = {
            f"{label}: {level}": (column == level).to_numpy()
            for label, column in self._protected_columns.items()
            for level in column.dropna().unique()
        }
        gain = self._losses[LIVE_VERSION_NAME] - self._losses[name]
        confidence = 1 - 2 * GUARD_ALPHA / (len(groups) or 1)
        harmed_groups = [
            label
            for label, rows in groups.items()
            if compute_paired_interval(gain[rows], confidence).high < 0
        ]
        return [f"its predictions are worse for {label}" for label in harmed_groups]

    @cached_property
    def _subgroups(self) -> dict[str, BoolArray]:
        subgroups = Subgroups(self.sample.cohort)
        members = zip(
            subgroups.definitions, subgroups.get_membership(self.sample.rows), strict=True
        )
        expected = self.sample.live_predictions
        return {
            subgroup.label: rows
            for subgroup, rows in members
            if expected[rows].sum() >= MIN_EXPECTED_EVENTS
        }

    @cached_property
    def _protected_columns(self) -> dict[str, pd.Series]:
        """Protected variables by label, with small groups set to missing.

        A small group's rate would be the lowest or highest by chance alone.
        """
        dictionary, cases = self.sample.cohort.dictionary, self.sample.cases
        columns = {
            dictionary.get_label(name): (
                cases[name].map({0: "no", 1: "yes"}) if field.type == "boolean" else cases[name]
            )
            for name, field in dictionary.variables.items()
            if field.protected and field.type != "number" and name in cases
        }
        live_risk = pd.Series(self.sample.live_predictions, cases.index)
        return {
            label: column.where(live_risk.groupby(column).transform("sum") >= MIN_EXPECTED_EVENTS)
            for label, column in columns.items()
        }

    def _compute_group_calibration(self, label: str, risk: FloatArray) -> GroupCalibration:
        rows = self._subgroups[label]
        observed = self.sample.outcome[rows].sum()
        live_oe, update_oe = (
            observed / max(p[rows].sum(), 1e-9) for p in (self.sample.live_predictions, risk)
        )
        return GroupCalibration(group=label, cases=rows.sum(), live=live_oe, update=update_oe)

    def _compute_parity(self, risk: FloatArray) -> tuple[ParityRatios, ...]:
        if not self.sample.family.is_event:
            return ()
        live_risk, parity_ratios = self.sample.live_predictions, []
        live_threshold = self.threshold or float(np.quantile(live_risk, 1 - DEFAULT_FLAGGED_SHARE))
        for label, column in self._protected_columns.items():
            live_fairness, update_fairness = (
                metrics.fairness(self.sample.outcome, p, column, threshold)
                for p, threshold in (
                    (live_risk, live_threshold),
                    (risk, find_matching_threshold(live_threshold, live_risk, risk)),
                )
            )
            parity_ratios.append(
                ParityRatios(
                    variable=label,
                    demographic_parity=(
                        live_fairness.demographic_parity_ratio,
                        update_fairness.demographic_parity_ratio,
                    ),
                    equalised_odds=(
                        live_fairness.equalised_odds_ratio,
                        update_fairness.equalised_odds_ratio,
                    ),
                )
            )
        return tuple(parity_ratios)


def find_matching_threshold(threshold: float, old_risk: FloatArray, new_risk: FloatArray) -> float:
    """Return the threshold at which `new_risk` flags as many cases as `old_risk` did."""
    flagged_count = max(int((old_risk >= threshold).sum()), 1)
    return float(np.sort(new_risk)[-flagged_count])
