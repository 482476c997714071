from monitoring.domain.dictionary import Dictionary
from monitoring.domain.workspace import PROFILES_DIRECTORY
from monitoring.pipeline.audit import override_follow_up
from monitoring.registry.phases import list_fields_in_phase


def test_saved_dictionary_keeps_explicit_and_inherited_phases(tmp_path):
    content = Dictionary.from_file(PROFILES_DIRECTORY / "sts/dictionary.toml").build_file_content()
    content["fields"]["any_pump"] = {"type": "boolean", "derive": "not missing(IABPWhen)"}
    dictionary = override_follow_up(Dictionary.from_dict(content, "the test"), 45)
    dictionary.write_file(tmp_path / "dictionary.toml", "")
    saved_dictionary = Dictionary.from_file(tmp_path / "dictionary.toml")
    assert list_fields_in_phase("post", ["balloon_pump_before"], saved_dictionary) == []
    assert list_fields_in_phase("post", ["any_pump"], saved_dictionary) == ["IABPWhen"]
