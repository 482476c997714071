"""Evidently's drift and classification presets at their defaults, on some hospital-months.

Prints how many hospital-months there are, and the mean CPU seconds that one took.
"""

import random
import sys
import time

import pandas as pd
from evidently import BinaryClassification, DataDefinition, Dataset, Report
from evidently.presets import ClassificationPreset, DataDriftPreset

cases = pd.read_csv(sys.argv[1], parse_dates=["date"])
variables = [name for name in cases if name not in ("id", "hospital", "date", "died", "risk")]
reference, monitored_cases = cases[cases["date"] < sys.argv[2]], cases[cases["date"] >= sys.argv[2]]
hospital_months = list(
    monitored_cases.groupby(["hospital", monitored_cases["date"].dt.to_period("M")])
)
# The classification preset cannot take a month with no death.
months_with_deaths = [
    (hospital, month) for (hospital, _), month in hospital_months if month["died"].any()
]

start_time = time.process_time()
sample = random.Random(0).sample(months_with_deaths, int(sys.argv[3]))
for hospital, month in sample:
    hospital_reference = reference[reference["hospital"] == hospital]
    populated_columns = [
        name
        for name in variables
        if month[name].notna().any() and hospital_reference[name].notna().any()
    ]
    numeric_columns = list(month[populated_columns].select_dtypes("number"))
    definition = DataDefinition(
        numerical_columns=numeric_columns,
        categorical_columns=[name for name in populated_columns if name not in numeric_columns],
        classification=[BinaryClassification(target="died", prediction_probas="risk")],
    )
    current_dataset, reference_dataset = (
        Dataset.from_pandas(frame, definition) for frame in (month, hospital_reference)
    )
    Report([DataDriftPreset(columns=populated_columns), ClassificationPreset()]).run(
        current_dataset, reference_dataset
    )
print(len(hospital_months), (time.process_time() - start_time) / len(sample))
