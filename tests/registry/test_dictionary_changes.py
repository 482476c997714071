"""A stored model must keep its meaning, or stop, when the dictionary changes."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from monitoring.domain.dictionary import Field
from monitoring.domain.errors import ConfigurationError
from monitoring.models import serialisation
from monitoring.models.adjusted import RecalibratedModel
from monitoring.models.importer import ModelImporter
from monitoring.models.learners import fit_model
from monitoring.models.published import PublishedScore
from monitoring.registry.model_inputs import adapt_model, get_input_definitions
from tests.cohorts import DICTIONARY, make_cases
from tests.store.test_stored_models import CASES, MODELS, PREDICTIONS, assert_stored_predictions

LEVELS = DICTIONARY.fields["urgency"].levels
DEFINITIONS = get_input_definitions(["age", "creatinine", "female", "urgency"], DICTIONARY)
# As in the profiles, any level that is not listed takes the last, and worst, branch.
EUROSCORE = PublishedScore(
    name="euroscore2",
    inputs={
        "age": "age",
        "female": "female",
        "urgency": '"elective" if urgency == "elective" else "urgent" if urgency == "urgent" '
        'else "salvage"',
    },
)


def change_field(name, **changes):
    fields = DICTIONARY.fields | {name: DICTIONARY.fields[name].model_copy(update=changes)}
    return DICTIONARY.model_copy(update={"fields": fields})


def rename_elective(*names):
    """Return the dictionary and cases with `elective` renamed to each of `names` in turn."""
    levels = {names[-1]: ("elective", *names[:-1]), "urgent": (), "emergency": ()}
    cases = CASES.assign(urgency=CASES["urgency"].cat.rename_categories({"elective": names[-1]}))
    return change_field("urgency", levels=levels, baseline=names[-1]), cases


def set_urgency(level):
    return CASES.assign(urgency=pd.Categorical([level] * len(CASES)))


@pytest.mark.parametrize("name", PREDICTIONS)
def test_renamed_level_keeps_predictions_of_every_model_type(name):
    model = serialisation.deserialise_model((MODELS / f"{name}.json").read_bytes())
    dictionary, cases = rename_elective("planned")
    # The second holds if the level was renamed before the definitions were recorded.
    for definitions in (DEFINITIONS, get_input_definitions(model.variables, dictionary)):
        definitions = {key: definitions[key] for key in definitions if key in model.variables}
        assert_stored_predictions(name, adapt_model(model, definitions, dictionary).predict(cases))


def test_update_of_adapted_score_survives_second_rename():
    dictionary, cases = rename_elective("planned")
    assert EUROSCORE.predict(cases).sum() > 1.5 * EUROSCORE.predict(CASES).sum()
    update = RecalibratedModel.from_coefficients(adapt_model(EUROSCORE, DEFINITIONS, dictionary), 0)
    update = serialisation.deserialise_model(serialisation.serialise_model(update))
    definitions = get_input_definitions(update.variables, dictionary)
    dictionary, cases = rename_elective("planned", "routine")
    assert adapt_model(update, definitions, dictionary).predict(cases) == pytest.approx(
        EUROSCORE.predict(CASES)
    )


def test_unchanged_dictionary_leaves_model_unwrapped():
    assert (
        adapt_model(EUROSCORE, DEFINITIONS, change_field("creatinine", unit="umol/l")) is EUROSCORE
    )


def test_score_treats_added_level_as_baseline():
    dictionary = change_field("urgency", levels=LEVELS | {"day case": ()})
    model = adapt_model(EUROSCORE, DEFINITIONS, dictionary)
    assert model.predict(set_urgency("day case")) == pytest.approx(
        EUROSCORE.predict(set_urgency("elective"))
    )


def test_spelling_promoted_to_level_is_scored_as_its_former_level():
    original = change_field("urgency", levels=LEVELS | {"urgent": ("expedited",)})
    dictionary = change_field("urgency", levels=LEVELS | {"expedited": ()})
    model = adapt_model(EUROSCORE, get_input_definitions(["urgency"], original), dictionary)
    assert model.predict(set_urgency("expedited")) == pytest.approx(
        EUROSCORE.predict(set_urgency("urgent"))
    )


@pytest.mark.parametrize("learner", ["xgboost", "logistic", "forest"])
def test_trained_model_treats_unseen_level_as_missing(learner):
    model = fit_model(learner, make_cases(2_000), "died", ["age", "urgency"], DICTIONARY)
    assert model.predict(set_urgency("day case")) == pytest.approx(
        model.predict(set_urgency("elective"))
    )


def test_pipeline_that_ignores_unseen_level_gives_it_no_risk(tmp_path):
    cases = make_cases(500)
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["urgency"]))
    pipeline = make_pipeline(encoder, RandomForestClassifier(3, random_state=0))
    pipeline.fit(cases[["urgency"]].astype(str), cases["died"].astype(int))
    skops.io.dump(pipeline, path := tmp_path / "forest.skops")
    model = ModelImporter(DICTIONARY, cases, "binary").read_model_file(path).model
    assert np.isnan(model.predict(set_urgency("day case"))).all()
    assert not np.isnan(model.predict(CASES)).any()


@pytest.mark.parametrize(
    ("dictionary", "message"),
    [
        (change_field("creatinine", unit="mg/dL"), "creatinine was in µmol/L"),
        (change_field("age", type="category"), "age was a number"),
        (DICTIONARY.model_copy(update={"fields": {"died": Field(type="boolean")}}), "no longer"),
        (
            change_field("urgency", levels={"elective": (), "urgent": ("emergency",)}),
            "separate levels 'urgent' and 'emergency'",
        ),
        (
            change_field("urgency", levels={"elective": (), "urgent": (), "emergent": ()}),
            "had the level 'emergency'",
        ),
    ],
)
def test_untranslatable_change_is_refused(dictionary, message):
    with pytest.raises(ConfigurationError, match=message):
        adapt_model(EUROSCORE, DEFINITIONS, dictionary)
