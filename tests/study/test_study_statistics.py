import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from fairlearn.metrics import demographic_parity_ratio, equalized_odds_ratio
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score
from statsmodels.stats.anova import AnovaRM
from statsmodels.stats.contingency_tables import Table2x2
from statsmodels.stats.multitest import multipletests

from monitoring.study import statistics
from monitoring.study.analyses.comparisons import DeLongAnalysis, PaperTestsAnalysis
from monitoring.study.analyses.curves import compute_shift_table, count_misclassified_cases
from monitoring.study.analyses.descriptive import BaselineAnalysis, compute_contingency_p_value
from monitoring.study.fairness import Disparity, compute_disparities
from monitoring.study.mixed_effects import fit_random_intercepts
from monitoring.study.model_metrics import compute_group_metrics
from monitoring.study.regressions import compute_odds_ratios, fit_calibration_spline
from monitoring.study.results import OutcomeEvaluation

RNG = np.random.default_rng(0)
DRAWS = RNG.normal(size=(4, 30)) + RNG.normal(size=30) + np.array([[0], [0.1], [0.6], [0]])


def test_the_anova_agrees_with_statsmodels():
    long_frame = (
        pd.DataFrame(DRAWS).rename_axis("model").reset_index().melt("model", var_name="draw")
    )
    expected = AnovaRM(long_frame, "value", "draw", ["model"]).fit().anova_table.iloc[0]
    assert list(vars(statistics.compute_repeated_measures_anova(DRAWS)).values()) == pytest.approx(
        list(expected)
    )


def test_bonferroni_agrees_with_statsmodels():
    pair_tests = statistics.compute_bonferroni_tests(DRAWS)
    unadjusted_p_values = [
        stats.ttest_1samp(DRAWS[a] - DRAWS[b], 0).pvalue for a, b, *_ in pair_tests
    ]
    assert len(pair_tests) == 6
    assert [p for *_, p in pair_tests] == pytest.approx(
        multipletests(unadjusted_p_values, method="bonferroni")[1]
    )


def test_corrected_interval_equals_t_interval_without_overlap_and_has_minimum_width():
    t_interval = stats.ttest_1samp(DRAWS[0], 0).confidence_interval()
    assert statistics.compute_corrected_mean(DRAWS[0], 0)[1:] == pytest.approx(t_interval)
    many_splits_interval = statistics.compute_corrected_mean(np.tile(DRAWS[0], 1000), 3 / 7)
    assert many_splits_interval.high - many_splits_interval.value == pytest.approx(
        1.96 * DRAWS[0].std() * (3 / 7) ** 0.5, 0.01
    )


def test_paper_test_tables_match_scipy_and_include_warning(study_harness):
    results = study_harness.fit_models("""
        metrics = ["auc"]
        variables = { all = ["age", "shock"], more = ["age", "shock", "noise"], few = ["age"] }
        models.A = { learner = "logistic", variables = "all" }
        models.B = { learner = "logistic", variables = "more" }
        models.C = { learner = "logistic", variables = "few" }
    """)
    a, b, c = (
        model_draws["auc"] for model_draws in results.build_evaluations("death")[0].draws.values()
    )
    tests = PaperTestsAnalysis(tests=("shapiro", "dunnett", "paired"), control="A")
    warning, shapiro, dunnett, paired = tests.generate_blocks(results, "death")
    assert "shrink as resamples are added" in warning.text
    assert float(shapiro.rows[2][1]) == pytest.approx(stats.shapiro(c).statistic, abs=1e-4)
    assert float(dunnett.rows[0][2]) == pytest.approx(
        stats.dunnett(b, c, control=a).pvalue[0], abs=0.005
    )
    expected = stats.ttest_rel(a, b, alternative="greater").pvalue
    assert float(paired.rows[0][2].lstrip("<")) == pytest.approx(expected, abs=0.0011)


def test_risk_column_auc_and_delong_test_match_r_proc(study_harness, shared_data):
    reference = json.loads((shared_data / "reference/auc_delong.json").read_text())
    expected = reference["paired_delong"]["ist_6m"]
    cases = pd.read_csv(shared_data / expected["file"]).query(expected["rows"])
    first_column, second_column = expected["prediction_1"], expected["prediction_2"]
    later_cases = pd.DataFrame(
        {"died": cases[expected["outcome"]], "a": cases[first_column], "b": cases[second_column]}
    )
    study_harness.cases = pd.concat(
        [later_cases.assign(day="2020-02-01"), later_cases[:500].assign(day="2019-02-01")]
    )
    results = study_harness.fit_models("""
        cohort.date = "day"
        variables = {}
        models = { A.risk.death = "a", B.risk.death = "b" }
    """)
    (table,) = DeLongAnalysis(control="B").generate_blocks(results, "death")
    assert float(table.rows[0][2].replace("−", "-")) == pytest.approx(expected["z"], abs=0.006)
    estimates = results.build_evaluations("death")[0].estimates
    assert [estimates[model]["auc"].value for model in "AB"] == pytest.approx(
        [expected["auc_1"], expected["auc_2"]]
    )


def test_split_auc_agrees_with_scikit_learn(study_harness):
    results = study_harness.fit_models("splits.repeats = 2")
    expected = roc_auc_score(
        results.get_observed_outcomes("death"), results.load_predictions("death", "Logistic")
    )
    assert results.get_final_fit("death", "Logistic").metric_values["auc"] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("design", ["folds = 3", "later_from = 2020-01-01"])
def test_fairness_agrees_with_fairlearn(study_harness, design):
    results = study_harness.fit_models(f'protected = ["urgency"]\nthreshold = 0.2\nsplits.{design}')
    observed = results.get_observed_outcomes("death")
    is_flagged = results.load_predictions("death", "Logistic") >= 0.2
    groups = {"sensitive_features": results.study.cases["urgency"][results.get_test_rows("death")]}
    disparity = compute_disparities(results, "death")["Logistic"]["urgency"]
    assert [estimate.value for estimate in disparity.ratios.values()] == pytest.approx(
        [
            ratio(observed, is_flagged, **groups)
            for ratio in (demographic_parity_ratio, equalized_odds_ratio)
        ]
    )


def test_parity_interval_matches_statsmodels_with_repeated_test_cases():
    rng, group = np.random.default_rng(1), np.arange(4000) % 2
    is_event, is_flagged = rng.random(4000) < 0.4, rng.random(4000) < 0.3 + 0.15 * group
    expected = Table2x2(pd.crosstab(group, ~is_flagged).to_numpy()).riskratio_confint()
    for repeat_count in (1, 20):
        case_indices = np.tile(np.arange(4000), repeat_count)
        disparity = Disparity.from_flags(
            case_indices,
            is_event[case_indices],
            is_flagged[case_indices],
            pd.Series(group[case_indices]),
        )
        assert disparity.ratios["parity"][1:] == pytest.approx(expected, abs=0.002)


def test_fairness_intervals_cover_parity_for_identically_distributed_groups():
    rng, case_indices = np.random.default_rng(2), np.arange(600)
    simulated_ratios = [
        Disparity.from_flags(
            case_indices, *(rng.random((2, 600)) < 0.3), pd.Series(case_indices % 6)
        ).ratios
        for _ in range(100)
    ]
    for ratio in ("parity", "odds"):
        assert np.mean([ratios[ratio].value for ratios in simulated_ratios]) < 0.8
        assert np.mean([ratios[ratio].high == 1 for ratios in simulated_ratios]) >= 0.93


def test_baseline_table_matches_scipy_and_suppresses_small_counts(study_harness):
    cases = study_harness.cases
    cases["rare"] = 0
    cases.loc[
        [*cases.query("died == 1").index[:3], *cases.query("died == 0").index[:20]], "rare"
    ] = 1
    (table,) = BaselineAnalysis().generate_blocks(
        study_harness.fit_models('variables.all = ["noise", "rare"]'), "death"
    )
    noise_row, rare_row = table.rows
    expected = stats.ranksums(*(sample for _, sample in cases.groupby("died")["noise"])).pvalue
    assert float(noise_row[-2]) == pytest.approx(expected, abs=0.002)
    assert (rare_row[1], rare_row[2][:3], rare_row[3]) == ("–", "20 ", "<10")
    sparse_counts, dense_counts = np.array([[2, 7], [8, 2]]), np.array([[20, 70], [30, 60]])
    assert compute_contingency_p_value(sparse_counts) == pytest.approx(
        stats.fisher_exact(sparse_counts).pvalue
    )
    assert compute_contingency_p_value(dense_counts) == pytest.approx(
        Table2x2(dense_counts).test_nominal_association().pvalue
    )


def test_odds_ratios_match_statsmodels_and_skip_duplicate_column(study_harness):
    study_harness.cases["copy"] = study_harness.cases["shock"]
    study = study_harness.create_study('variables.all = ["age", "shock", "copy", "urgency"]')
    cases, died = study.cases, study.targets["death"]
    odds_ratio_table = compute_odds_ratios(cases, died, study.variables["all"], study.dictionary)
    level = odds_ratio_table["term"].iloc[2].partition(",")[0]
    design = np.c_[
        cases["age"] / cases["age"].std(ddof=0), cases["shock"], cases["urgency"] == level
    ]
    fit = sm.Logit(died, sm.add_constant(design.astype(float))).fit(disp=0)
    assert list(odds_ratio_table["variable"]) == ["age", "shock", "urgency"]
    expected = np.exp(np.c_[fit.params, fit.conf_int()][1:])
    assert odds_ratio_table[["value", "low", "high"]].to_numpy() == pytest.approx(expected, 1e-4)


def test_the_calibration_spline_agrees_with_statsmodels():
    margin = RNG.normal(-2, 1, 3000)
    data = {"x": margin, "y": RNG.binomial(1, expit(margin + 0.15 * margin**2))}
    low, *inner_knots, high = np.percentile(margin, [5, 27.5, 50, 72.5, 95]).tolist()
    formula = f"y ~ 0 + cr(x, knots={inner_knots}, lower_bound={low}, upper_bound={high})"
    fit = sm.GLM.from_formula(formula, pd.DataFrame(data), family=sm.families.Binomial()).fit()
    curve = fit_calibration_spline(data["y"].astype(float), expit(margin))
    expected = fit.get_prediction(pd.DataFrame({"x": logit(curve["predicted"])})).summary_frame()
    expected = expected[["mean", "mean_ci_lower", "mean_ci_upper"]].to_numpy()
    assert curve[["observed", "low", "high"]].to_numpy() == pytest.approx(expected, 1e-3)


def test_group_metrics_agree_with_scikit_learn_and_statsmodels():
    observed = RNG.integers(0, 3, 300)
    predicted = np.where(RNG.random(300) < 0.7, observed, RNG.integers(0, 3, 300))
    ratios = [
        Table2x2(pd.crosstab(observed == g, predicted == g).to_numpy()).oddsratio for g in range(3)
    ]
    accuracy = accuracy_score(observed, predicted)
    expected = [
        accuracy,
        1 - accuracy,
        f1_score(observed, predicted, average="macro"),
        stats.gmean(ratios),
    ]
    assert list(compute_group_metrics(observed, predicted).values()) == pytest.approx(expected)


def test_random_intercepts_agree_with_gpboosts_mixed_model():
    import gpboost

    group = RNG.integers(0, 30, 3000)
    outcome = RNG.binomial(1, expit(-1.5 + RNG.normal(0, 0.6, 30)[group])).astype(float)
    model = gpboost.GPModel(group_data=group, likelihood="bernoulli_logit", num_parallel_threads=1)
    model.fit(outcome, np.ones((3000, 1)))
    intercept, _, sd = fit_random_intercepts(outcome, np.zeros(3000), group, np.ones(3000))
    assert sd**2 == pytest.approx(np.ravel(model.get_cov_pars())[0], 0.05)
    assert intercept == pytest.approx(np.ravel(model.get_coef())[0], abs=0.03)


def test_shift_table_counts_misclassified_cases_per_model():
    # 100 cases (20% events) that the first model rates low, 50 (0% events) that both rate high, and
    # 5 in a cell below the disclosure threshold.
    observed = np.r_[np.ones(20), np.zeros(130), np.ones(5)]
    first_risks = np.r_[np.full(100, 0.05), np.full(55, 0.3)]
    second_risks = np.r_[np.full(150, 0.3), np.full(5, 0.05)]
    case_counts, rates = compute_shift_table(observed, first_risks, second_risks, [0.1])
    assert case_counts.tolist() == [[0, 100], [5, 50]]
    assert count_misclassified_cases(case_counts, rates, [0.1]) == [(100, 50), (0, 50)]


@pytest.mark.parametrize(("cem_gain", "expected"), [(0, "better on AUC"), (9, "")])
def test_secondary_verdict_is_reported_only_if_primary_metric_is_inconclusive(cem_gain, expected):
    draws = {
        "A": {"cem": DRAWS[0] + cem_gain, "auc": DRAWS[0] + 9},
        "B": {"cem": DRAWS[3], "auc": DRAWS[3]},
    }
    evaluation = OutcomeEvaluation("", "", ["cem", "calibration_slope", "auc"], {}, draws, 0.5)
    assert evaluation.describe_secondary_verdict("A", "B") == expected
