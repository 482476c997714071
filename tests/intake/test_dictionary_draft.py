import numpy as np
import pandas as pd
import pytest

from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import Refusal
from monitoring.intake.dictionary_draft import draft_dictionary
from monitoring.intake.readers.file_reader import read_table
from monitoring.intake.readers.table import Table
from monitoring.intake.validation.cleaning import clean_table

ROW_COUNT = 240
ROLES = {"id": "op", "hospital": "site", "date": "day", "outcome": "died", "risk": "risk"}
DAYS = pd.date_range("2018-01-01", periods=ROW_COUNT)
ROW_INDICES = range(ROW_COUNT)


def make_table(**columns):
    default_columns = {
        "op": ROW_INDICES,
        "site": ["A", "B"],
        "day": DAYS.strftime("%d/%m/%Y"),
        "risk": [0.03],
    }
    columns = default_columns | {"died": [0, 0, 0, 1]} | columns
    return Table.from_frame(
        pd.DataFrame({name: np.resize(v, ROW_COUNT) for name, v in columns.items()})
    )


def make_draft(table, **options):
    return draft_dictionary([table], **ROLES | options)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([30, 45, 60], "number"),
        ([f"{50 + n / 4} kg" for n in ROW_INDICES], "number"),
        ([*(f"{n},5" for n in range(99)), "oops"], "number"),
        (["Y", "n", ""], "boolean"),
        (["F"], "category"),
        (["Good", "Fair", "Poor"], "category"),
        (["Urban", "Rural"], "category"),
        (["Man", "Woman"], "category"),
        (["White", "Black", "Asian"], "category"),
        (["Ross", "Bentall", "Valve-sparing root", "Other"], "category"),
        (["01", "02"], "category"),
        (DAYS.shift(7).strftime("%Y-%m-%d"), "date"),
        ([""], "number"),
    ],
)
def test_field_type_is_inferred_from_values(values, kind):
    assert make_draft(make_table(x=values)).fields["x"].type == kind


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("ValveManufacturer", ["Edwards", "Medtronic", "Abbott", "Sorin"]),
        ("cardioplegia", ["Del Nido", "Buckberg", "St Thomas"]),
        ("Root technique", ["Bentall", "David", "Ross", "Yacoub"]),
    ],
)
def test_eponyms_under_a_clinical_header_are_stored(header, values):
    assert make_draft(make_table(**{header: values})).fields[header].type == "category"


def test_low_cardinality_numeric_field_accepts_unseen_values():
    cases = clean_table(make_table(ef=[59]), make_draft(make_table(ef=[30, 45, 60]))).cases
    assert set(cases["ef"]) == {59}


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("Surname", ["Featherstone", "Okafor"]),
        ("PatientDOB", ["1950-01-01"]),
        ("NHS_No", [9990001234]),
        ("Post code", ["ZZ9"]),
        ("Patient's name", ["Featherstone", "Okafor"]),
        ("PATSURNAME", ["Featherstone", "Okafor"]),
        ("Name of pt", ["Featherstone", "Okafor"]),
        ("Hospital No.", [481516, 234299]),
        ("HOMEPOSTCODE", ["ZZ9"]),
        ("Comments", ["Ring the Okafors", ""]),
        ("x", ["Ring the Okafors", "Mother of Jo Bloggs", *[""] * (ROW_COUNT - 2)]),
        ("x", ["Featherstone", "Okafor"]),
        ("x", ["SMITH", "PATEL", "WHITE", "NGUYEN", "MÜLLER"]),
        ("Valve surgeon", ["Edwards", "Okafor"]),
        ("Seen by", ["Jo Bloggs", "Quixote, Maria", "Dr Featherstone", "Z. Brontë"]),
        ("x", [19470312, 19520101]),
        ("x", DAYS.shift(-20).strftime("%Y-%m-%d")),
        ("x", ["ZZ9 9ZZ", "ZY1 1AA"]),
        ("x", [f"999 000 {n:04}" for n in ROW_INDICES]),
        ("x", DAYS.shift(-25_000).strftime("%d/%m/%y")),
        ("x", [f"Seen in clinic, note {n}" for n in ROW_INDICES]),
        ("x", [7_000_000 + 13 * n for n in ROW_INDICES]),
    ],
)
def test_patient_identifiers_are_never_stored(header, values):
    table = make_table(**{header: values})
    dictionary = make_draft(table)
    assert header not in clean_table(table, dictionary).cases
    assert str(values[0]) not in dictionary.model_dump_json(exclude_defaults=True)


@pytest.mark.parametrize(
    ("header", "values", "phase"),
    [
        ("Pre-op stay", [1, 2, 3], "pre"),
        ("Salvage", [0, 0, 1, 1, 0, 0, 0, 1], "pre"),
        ("Bypass time", [80, 90, 100], "intra"),
        ("Follow-up status", ["Home", "Ward", "Home"], "post"),
        ("Post-op pain score", [1, 2, 3], "post"),
        ("FDEAD", [0, 1, 0], "post"),
        ("x", ["", "", "", "Sepsis"], "post"),
        ("x", ["Home", "Home", "Ward", ""], "post"),
        ("x", DAYS.shift(7).strftime("%Y-%m-%d"), "post"),
    ],
)
def test_phase_is_inferred_from_header_or_outcome(header, values, phase):
    assert make_draft(make_table(**{header: values})).fields[header].phase == phase


def test_ids_reused_across_yearly_files_are_not_operation_ids():
    next_year = make_table(day=DAYS.shift(365).strftime("%d/%m/%Y"))
    assert draft_dictionary([make_table(), next_year], **ROLES).patient_id == "op"
    assert draft_dictionary([make_table(), make_table(died=[0, 1])], **ROLES).operation_id == "op"


def test_a_code_that_loses_its_leading_zero_is_the_same_level():
    cases = clean_table(make_table(x=["1", "2"]), make_draft(make_table(x=["01", "02"]))).cases
    assert set(cases["x"]) == {"01", "02"}


@pytest.mark.parametrize(
    ("name", "values"),
    [("icu_days", [1, 2, 9]), ("bypass_time", [60, 90, 75]), ("x", [0, 0, 0, 1])],
)
def test_predictor_that_follows_the_start_of_surgery_is_refused(name, values):
    with pytest.raises(Refusal, match=f"rename it preop_{name}"):
        make_draft(make_table(**{name: values}), predictors=[name])
    dictionary = make_draft(make_table(**{f"preop_{name}": values}), predictors=[f"preop_{name}"])
    assert dictionary.get_predictors("pre") == [f"preop_{name}"]


@pytest.mark.parametrize("name", ["reoperation", "mi_90_days", "from_icu", "sts_mortality"])
def test_risk_factor_with_ambiguous_header_can_be_a_predictor(name):
    dictionary = make_draft(make_table(**{name: [1, 2, 9]}), predictors=[name])
    assert dictionary.get_predictors("pre") == [name]


def test_only_named_columns_are_predictors():
    table = make_table(age=[60, 70, 80], sex=["M", "F"], surname=["Okafor"])
    dictionary = make_draft(table, predictors=["AGE"])
    assert dictionary.get_predictors("pre", "intra", "post") == ["age"]
    assert dictionary.fields["sex"].protected
    with pytest.raises(Refusal, match="surname looks like a name"):
        make_draft(table, predictors=["surname"])


def test_id_with_several_dates_is_patient_id_and_keeps_all_cases():
    table = make_table(op=range(100))
    assert len(clean_table(table, make_draft(table)).cases) == ROW_COUNT


def test_identical_rows_with_no_id_are_different_patients():
    table = make_table(op=[""], day=["2018-01-01"])
    assert len(clean_table(table, make_draft(table, id=None)).cases) == ROW_COUNT


@pytest.mark.parametrize(("codes", "event"), [([1, 1, 1, 2], "2"), (list("AAAD"), "d")])
def test_nonstandard_outcome_codes_require_event_option(codes, event):
    table = make_table(died=codes)
    with pytest.raises(Refusal, match="--event"):
        make_draft(table)
    assert clean_table(table, make_draft(table, event=event)).cases["died"].sum() == ROW_COUNT / 4


def test_draft_records_date_order_and_round_trips_through_toml(tmp_path):
    dictionary = make_draft(make_table(**{"Op type": ["CABG", "Valve"]}))
    dictionary.write_file(tmp_path / "dictionary.toml", "Draft")
    assert Dictionary.from_file(tmp_path / "dictionary.toml") == dictionary
    assert dictionary.date_order == "dmy"


def test_times_in_utc_need_a_time_zone_where_it_could_change_the_month():
    assert make_draft(make_table(day=["2017-03-31T09:00Z", "2017-04-01T00:00Z"])).timezone is None
    table = make_table(day=["2017-03-31T23:30Z"])
    with pytest.raises(Refusal, match="--timezone"):
        make_draft(table)
    cases = clean_table(table, make_draft(table, timezone="Europe/London")).cases
    assert set(cases["_date"].dt.month) == {4}


def test_a_misspelt_column_gets_a_suggestion():
    with pytest.raises(Refusal, match="did you mean died"):
        make_draft(make_table(), outcome="dide")


def test_stroke_trial_with_polish_month_names_is_fully_parsed(shared_data):
    path = shared_data / "IST.csv.gz"
    table, expected = read_table(path), pd.read_csv(path, encoding="latin-1", low_memory=False)
    roles = {"hospital": "COUNTRY", "date": "RDATE", "outcome": "ID14", "risk": "EXPD14"}
    cases = clean_table(table, make_draft(table, id=None, **roles)).cases
    assert (len(cases), cases["_quarantined"].sum()) == (len(expected), 0)
    assert (cases["ID14"].sum(), cases["AGE"].sum()) == (
        expected["ID14"].sum(),
        expected["AGE"].sum(),
    )
    assert (cases["_date"].dt.month == 1).sum() == expected["RDATE"].str.startswith("sty").sum()
