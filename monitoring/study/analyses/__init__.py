"""The analyses that a recipe can ask for. Each is one section of the report."""

from typing import Annotated

from pydantic import Field

from monitoring.study.analyses.comparisons import (
    DeLongAnalysis,
    DifferencesAnalysis,
    PaperTestsAnalysis,
)
from monitoring.study.analyses.curves import (
    CalibrationAnalysis,
    DecisionCurveAnalysis,
    ShiftTableAnalysis,
)
from monitoring.study.analyses.descriptive import BaselineAnalysis, CorrelationAnalysis
from monitoring.study.analyses.examples import ExamplesAnalysis
from monitoring.study.analyses.explanations import (
    EliminationAnalysis,
    ImportanceAnalysis,
    OddsRatiosAnalysis,
    RulesAnalysis,
)
from monitoring.study.analyses.fairness import FairnessAnalysis
from monitoring.study.analyses.network import NetworkAnalysis
from monitoring.study.analyses.performance import PerformanceAnalysis, RainPlotAnalysis
from monitoring.study.analyses.ranking import RankingAnalysis

AnyAnalysis = Annotated[
    BaselineAnalysis
    | CalibrationAnalysis
    | CorrelationAnalysis
    | DecisionCurveAnalysis
    | DeLongAnalysis
    | DifferencesAnalysis
    | EliminationAnalysis
    | ExamplesAnalysis
    | FairnessAnalysis
    | ImportanceAnalysis
    | NetworkAnalysis
    | OddsRatiosAnalysis
    | PaperTestsAnalysis
    | PerformanceAnalysis
    | RainPlotAnalysis
    | RankingAnalysis
    | RulesAnalysis
    | ShiftTableAnalysis,
    Field(discriminator="type"),
]
