"""`funnel` on aggregate counts."""

import json

import pandas as pd
import pytest
from scipy.stats import poisson

from monitoring.domain.dictionary import Conventions
from monitoring.domain.errors import InputError
from monitoring.pipeline.aggregate_funnel import analyse_aggregate_file
from monitoring.surveillance.hospitals.funnel import BANDS
from tests.analysis.factories import read_command_csv
from tests.commands import run_cli

COLUMN_OPTIONS = ("--unit", "unit", "--observed", "o", "--expected", "e")


def test_bristol_is_the_only_outlier(shared_data, tmp_path):
    centres = pd.read_csv(shared_data / "bristol_1991_1995.csv")
    centres["e"] = centres["Operations"] * centres["Deaths"].sum() / centres["Operations"].sum()
    centres.to_csv(path := tmp_path / "centres.csv", index=False)
    options = ("--unit", "Hospital", "--observed", "Deaths", "--expected", "e")
    for extra_options in ((), ("--no-overdispersion", "--out", tmp_path / "plot.svg")):
        table = read_command_csv("funnel", path, *options, *extra_options)
        pd.testing.assert_frame_equal(table.iloc[:, :-2], centres)
        assert table.loc[table["funnel_band"].str.endswith("99.8%"), "Hospital"].tolist() == [
            "Bristol"
        ]
    assert ">Bristol<" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize("name", ["medpar_los_CQC", "medpar_died_CQC", "ist_14d_CQC"])
def test_results_match_funnelplotr(shared_data, tmp_path, name):
    reference = json.loads((shared_data / "reference" / "funnel.json").read_text())["funnels"][name]
    units = pd.DataFrame(reference["units"])
    units[["group", "numerator", "denominator"]].to_csv(path := tmp_path / "units.csv", index=False)
    columns = ("group", "numerator", "denominator", Conventions())
    result = analyse_aggregate_file(path, *columns, overdispersion=False)
    assert result.rows["group"].tolist() == units["group"].tolist()
    assert result.units["oe"].to_numpy() == pytest.approx(units["rr"])
    assert analyse_aggregate_file(path, *columns).tau2 == pytest.approx(reference["tau2"])

    # FunnelPlotR's limits are a confidence interval around E, which calls 0 events of 0.3 expected
    # an outlier. Ours are Poisson quantiles, so the bands can differ only close to a limit.
    band_indices = result.rows["funnel_band"].map(BANDS.index)
    limits = units[["LCL99", "LCL95", "UCL95", "UCL99"]].to_numpy()
    reference_indices = (units[["rr"]].to_numpy() > limits).sum(axis=1)
    assert (band_indices - reference_indices)[units["denominator"] >= 5].abs().max() <= 1
    assert (band_indices == reference_indices).mean() > 0.85
    upper_tail = poisson.sf(units["numerator"] - 1, units["denominator"])
    assert (band_indices[upper_tail < 0.001] == BANDS.index("above 99.8%")).all()


def test_blank_count_keeps_its_row_without_a_result(tmp_path):
    (path := tmp_path / "units.csv").write_text("unit;o;e\n007;30;10,5\nB;;4\nC;0;0\n=D;4;4,0\n")
    records = json.loads(run_cli("funnel", path, *COLUMN_OPTIONS, "--json").stdout)
    assert [(row["unit"], row["funnel_band"]) for row in records] == [
        *[("007", "above 99.8%"), ("B", ""), ("C", ""), ("=D", "within")]
    ]
    assert records[0]["oe"] == pytest.approx(30 / 10.5)


@pytest.mark.parametrize(("suffix", "signature"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_plot_format_follows_the_suffix(tmp_path, suffix, signature):
    (path := tmp_path / "units.csv").write_text("unit,o,e\n<A>,30,10\nB,5,4\n")
    run_cli("funnel", path, *COLUMN_OPTIONS, "--out", tmp_path / f"plot.{suffix}")
    assert (tmp_path / f"plot.{suffix}").read_bytes().startswith(signature)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,1,2\nB,-1,2", "row 3 .* negative count"),
        ("A,1,2\nB,1,0", "row 3 .* none are expected"),
        ("A,1,2\nA,1,2", "row 3 .* repeats a unit"),
        ("A,1,2\nB,many,2", "row 3 .* not a number"),
    ],
)
def test_invalid_row_is_refused(tmp_path, rows, message):
    (path := tmp_path / "units.csv").write_text(f"unit,o,e\n{rows}\n")
    with pytest.raises(InputError, match=message):
        run_cli("funnel", path, *COLUMN_OPTIONS)
