"""Where and when each operation takes place."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
from scipy.special import ndtri

# Volume is lower in August and December, and at weekends.
_MONTH_WEIGHTS = np.array([1.0, 1.02, 1.05, 0.98, 1.02, 1.04, 1.02, 0.94, 1.02, 1.03, 1.05, 0.86])
_WEEKDAY_WEIGHTS = np.array([1, 1, 1, 1, 0.95, 0.18, 0.07])
_MONTHLY_NOISE_SD = 0.05  # of each hospital's log volume, beyond sampling error
_LOG_VOLUME_SD = 0.42  # 42 hospitals then do 270 to 1,800 operations a year
_SURGEON_SHARES = (0.26, 0.23, 0.2, 0.17, 0.14)  # of a hospital's operations
_SHARED_SURGEON_INTERVAL = 4  # every fourth hospital shares its last surgeon with the previous one


def make_hospital_codes(hospital_count: int) -> list[str]:
    return [
        f"H{number:0{max(2, len(str(hospital_count)))}}" for number in range(1, hospital_count + 1)
    ]


def compute_hospital_shares(hospital_count: int) -> np.ndarray:
    """Return each hospital's share of operations, which is independent of the seed."""
    rank = (np.arange(1, hospital_count + 1) * (5**0.5 - 1) / 2 % 1).argsort().argsort()
    relative_volume = np.exp(_LOG_VOLUME_SD * ndtri((rank + 0.5) / hospital_count))
    return relative_volume / relative_volume.sum()


@dataclass(frozen=True)
class Schedule:
    """Operations in order of date."""

    codes: list[str]
    start: date
    end: date
    hospital: np.ndarray  # an index into `codes`
    day: np.ndarray  # datetime64[D]
    surgeon: np.ndarray  # an index into `surgeon_codes`

    @cached_property
    def surgeon_codes(self) -> list[str]:
        """Five codes for each hospital in turn: S001 to S005 are H01's."""
        return [f"S{index + 1:03}" for index in range(len(self.codes) * len(_SURGEON_SHARES))]

    @cached_property
    def rows_by_hospital(self) -> np.ndarray:
        """Row indices, stably sorted by hospital."""
        return self.hospital.argsort(kind="stable")


def sample_schedule(
    rng: np.random.Generator, operation_count: int, hospital_total: int, start: date, end: date
) -> Schedule:
    days = np.arange(np.datetime64(start), np.datetime64(end) + np.timedelta64(1, "D"))
    months = days.astype("datetime64[M]").astype(int)
    day_weights = (
        _MONTH_WEIGHTS[months % 12] * _WEEKDAY_WEIGHTS[(np.arange(len(days)) + start.weekday()) % 7]
    )
    noise = rng.lognormal(0, _MONTHLY_NOISE_SD, (months[-1] - months[0] + 1, hospital_total))
    weight = (
        day_weights[:, None] * noise[months - months[0]] * compute_hospital_shares(hospital_total)
    ).ravel()
    day_hospital_index = np.repeat(
        np.arange(len(weight)), rng.multinomial(operation_count, weight / weight.sum())
    )
    day, hospital = np.divmod(day_hospital_index, hospital_total)
    # A child generator leaves the parent's later draws unchanged.
    surgeon = _sample_surgeons(rng.spawn(1)[0], hospital)
    codes = make_hospital_codes(hospital_total)
    return Schedule(codes, start, end, hospital.astype(np.int16), days[day], surgeon)


def _sample_surgeons(rng: np.random.Generator, hospital: np.ndarray) -> np.ndarray:
    team_size = len(_SURGEON_SHARES)
    team_index = rng.choice(team_size, len(hospital), p=_SURGEON_SHARES)
    is_visiting = (team_index == team_size - 1) & ((hospital + 1) % _SHARED_SURGEON_INTERVAL == 0)
    return (hospital - is_visiting) * team_size + team_index
