"""Published risk scores, as tables of factors. Pure functions on frames of inputs."""

from monitoring.scores import atrial_fibrillation, euroscore
from monitoring.scores.euroscore import euroscore_risk_group
from monitoring.scores.inputs import Input
from monitoring.scores.score import Score

SCORES: dict[str, Score] = {
    score.name: score for score in (*euroscore.SCORES, *atrial_fibrillation.SCORES)
}

__all__ = ["SCORES", "Input", "Score", "euroscore_risk_group"]
