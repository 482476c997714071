"""The faults injected by `riskwatch demo`."""

from collections.abc import Sequence
from datetime import date

from monitoring.domain.errors import InputError
from monitoring.simulator.faults import (
    AbsentMonth,
    Fault,
    HospitalOdds,
    NationalOdds,
    OverCoding,
    SickerPatients,
    UnitChange,
    UnreportedDeaths,
)
from monitoring.simulator.registry import Registry
from monitoring.simulator.schedule import compute_hospital_shares, make_hospital_codes
from monitoring.simulator.simulation import MAX_HOSPITALS, NATIONAL_HOSPITALS


def build_demo_faults(
    hospitals: Registry | Sequence[str] | int = NATIONAL_HOSPITALS,
) -> list[Fault]:
    """Return NACSA faults, each large enough to detect from January 2017 to March 2019."""
    if isinstance(hospitals, Registry):
        hospitals = hospitals.hospitals
    hospital_count = hospitals if isinstance(hospitals, int) else len(hospitals)
    if not 5 <= hospital_count <= MAX_HOSPITALS:
        raise InputError(f"the demonstration's faults need from 5 to {MAX_HOSPITALS} hospitals")
    codes = make_hospital_codes(hospitals) if isinstance(hospitals, int) else hospitals
    indices_by_volume = (-compute_hospital_shares(len(codes))).argsort()
    target_hospitals = [codes[index] for index in indices_by_volume[:: max(1, len(codes) // 10)]]
    return [
        HospitalOdds(hospital=target_hospitals[1], start=date(2017, 3, 1), ratio=2.5),
        UnitChange(hospital=target_hospitals[4], start=date(2017, 6, 1)),
        SickerPatients(start=date(2017, 7, 1), ratio=1.15, months=12),
        AbsentMonth(hospital=target_hospitals[3], start=date(2017, 10, 1)),
        NationalOdds(start=date(2018, 1, 1), ratio=0.7),
        OverCoding(hospital=target_hospitals[2], start=date(2018, 4, 1), share=0.3),
        UnreportedDeaths(hospital=target_hospitals[0], start=date(2018, 7, 1)),
    ]
