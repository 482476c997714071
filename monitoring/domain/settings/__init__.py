"""The contents of riskwatch.toml."""

from datetime import date
from typing import Self

from pydantic import Field, model_validator

from monitoring.domain.config_files import StrictModel
from monitoring.domain.settings.alerts import AlertSettings, PortalSettings
from monitoring.domain.settings.intake import IntakeSettings
from monitoring.domain.settings.models import DeclaredModel, RetrainingSettings
from monitoring.domain.settings.outliers import OutlierPolicy
from monitoring.domain.settings.reports import ReportSettings
from monitoring.domain.settings.sources import SourceName, SourceSettings
from monitoring.domain.settings.surveillance import SurveillanceSettings


class HospitalSettings(StrictModel):
    """Optional settings for a hospital. An unlisted hospital opens on its first case's date."""

    name: str | None = None
    """The name in reports."""
    opened: date | None = None
    """No submission is expected before this date, by default that of the first case."""
    closed: date | None = None
    """No submission is expected after this date."""
    former_codes: tuple[str, ...] = Field(default=(), exclude_if=lambda codes: not codes)
    """Its codes before a rename or merger."""


class Settings(StrictModel):
    title: str = "Cardiac surgery audit"
    """The heading of reports."""
    simulated: bool = False
    """Labels every page as simulated."""
    monitor_from: date | None = None
    """Earlier cases are the reference period."""
    seed: int = Field(default=0, ge=0)
    """The seed for resampling and training."""
    hospitals: dict[str, HospitalSettings] = {}
    models: dict[str, DeclaredModel] = {}
    sources: dict[SourceName, SourceSettings] = {}
    """Databases and directories to poll for cases."""
    intake: IntakeSettings = IntakeSettings()
    surveillance: SurveillanceSettings = SurveillanceSettings()
    retraining: RetrainingSettings = RetrainingSettings()
    alerts: AlertSettings = AlertSettings()
    reports: ReportSettings = ReportSettings()
    outliers: OutlierPolicy = OutlierPolicy()
    portal: PortalSettings = PortalSettings()

    @model_validator(mode="after")
    def _validate_former_codes(self) -> Self:
        for code, hospital in self.hospitals.items():
            for former_code in hospital.former_codes:
                if former_code in self.hospitals:
                    raise ValueError(
                        f"hospitals.{code}.former_codes has {former_code}, "
                        "which has its own table: "
                        f"remove [hospitals.{former_code}], moving any former codes of its own"
                    )
                if (other_code := self.current_codes[former_code]) != code:
                    raise ValueError(
                        f"{former_code} is a former code of both {code} and {other_code}: keep one"
                    )
        return self

    @property
    def current_codes(self) -> dict[str, str]:
        """Each former hospital code's current code."""
        return {
            former_code: code
            for code, hospital in self.hospitals.items()
            for former_code in hospital.former_codes
        }

    def get_hospital_name(self, code: str) -> str:
        return self.hospitals.get(code, HospitalSettings()).name or code
