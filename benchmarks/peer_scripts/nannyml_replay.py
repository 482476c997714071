"""NannyML at its defaults: monthly performance and univariate drift, for each hospital."""

import sys

import nannyml as nml
import pandas as pd

cases = pd.read_csv(sys.argv[1], parse_dates=["date"])
variables = [name for name in cases if name not in ("id", "hospital", "date", "died", "risk")]
cases["predicted"] = (cases["risk"] > 0.1).astype(int)
chunk_options = {"timestamp_column_name": "date", "chunk_period": "M"}
alert_count = 0
for _, hospital_cases in cases.groupby("hospital"):
    reference = hospital_cases[hospital_cases["date"] < sys.argv[2]]
    monitored_cases = hospital_cases[hospital_cases["date"] >= sys.argv[2]]
    performance = nml.PerformanceCalculator(
        metrics=["roc_auc", "f1"],
        y_true="died",
        y_pred="predicted",
        y_pred_proba="risk",
        problem_type="classification_binary",
        **chunk_options,
    )
    drift = nml.UnivariateDriftCalculator(column_names=variables, **chunk_options)
    for calculator in (performance, drift):
        results = (
            calculator.fit(reference).calculate(monitored_cases).filter(period="analysis").to_df()
        )
        alert_count += int(results.xs("alert", axis=1, level=-1).fillna(False).to_numpy(bool).sum())
print(alert_count)
