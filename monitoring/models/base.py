"""The base class of all models."""

from abc import abstractmethod
from typing import Annotated, Any

import pandas as pd
from pydantic import BeforeValidator, ConfigDict, SerializeAsAny

from monitoring.domain.cohort import FloatArray
from monitoring.domain.config_files import StrictModel
from monitoring.domain.outcome_families import OutcomeFamily, OutcomeKind, get_family


class Model(StrictModel):
    """A fitted model with its preprocessing. It is plain data, and is saved as JSON."""

    model_config = ConfigDict(allow_inf_nan=False)

    type: str  # identifies the subclass in saved JSON
    kind: OutcomeKind = "binary"

    @property
    def family(self) -> OutcomeFamily:
        return get_family(self.kind)

    @property
    @abstractmethod
    def variables(self) -> list[str]:
        """The names of the fields that the model reads."""

    @abstractmethod
    def get_description(self) -> str:
        """Return a short description for the model card."""

    @abstractmethod
    def predict(self, cases: pd.DataFrame) -> FloatArray:
        """Return risks or expected days, with NaN for a case that cannot be scored."""

    def predict_margin(self, cases: pd.DataFrame) -> FloatArray:
        """Return predictions on the link scale, on which updates are additive."""
        return self.family.apply_link(self.predict(cases))

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame | None:
        """Return each variable's contribution to each prediction (SHAP values), or None."""
        return None

    def get_matching_rules(self, cases: pd.DataFrame) -> list[str] | None:
        """Return the rule that each case matches, or None if the model is not rule-based."""
        return None


def _deserialise_model(document: Any) -> Any:
    if not isinstance(document, dict):
        return document
    for subclass in Model.__subclasses__():
        if subclass.model_fields["type"].default == document.get("type"):
            return subclass.model_validate(document)
    raise ValueError("this release does not know that type of model")


AnyModel = Annotated[SerializeAsAny[Model], BeforeValidator(_deserialise_model)]
