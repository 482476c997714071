"""Finds and erases the notes, replies, letters and file names that mention a patient."""

import hmac
import re
import shutil
from collections.abc import Collection, Set

from monitoring.domain.workspace import Workspace
from monitoring.intake import archive
from monitoring.intake.personal_names import COMMON_WORDS
from monitoring.store import free_text
from monitoring.store.free_text import FreeText
from monitoring.store.tables import Db

MIN_GROUPED_DIGITS = 7  # a shorter number with separators is another number, such as 1.25

# A short term is more often a count, a year or a word, so it is an id only after a label.
_SHORT_TERM_PATTERN = re.compile(r"\d{1,4}|[A-Za-z]")
_LABEL_PATTERN = r"(?i:(?<![^\W_])(?:case|patient|pt|operation|op|id|number|no\.)|#)"
_LABEL_SUFFIX_PATTERN = r"(?i:(?:[ _]no)?(?:(?<=no|pt|op)\.)?[ _:#(-]{0,3})"
_PLURAL_LABEL_PATTERN = r"(?i:\b(?:case|patient|pt|operation|op|id|no|number)s[ :#]{1,3})"
_LIST_SEPARATOR_PATTERN = r"(?:,? (?:and|&) |, ?)#?"
_QUANTITY_SUFFIX_PATTERN = r"(?i:\.\d|%|[ -](?:hour|day|week|month|year)s?\b)"
_TITLE_PATTERN = r"(?i:mr|mrs|ms|miss|mx|patient|pt)"


def compile_mention_pattern(
    identifiers: Collection[str], mentions: Collection[str] = ()
) -> re.Pattern[str]:
    """Match any of `identifiers` or `mentions` as a whole word.

    An identifier that is a common word, such as May or Long, needs a title, an initial or another
    of the patient's names beside it. A mention is the operator's choice, so it does not.
    """
    terms = {term.strip() for term in (*identifiers, *mentions)} - {""}
    common_words = {term for term in terms if term.casefold() in COMMON_WORDS}.difference(mentions)
    patterns = [_build_term_pattern(term) for term in terms - common_words]
    if common_words:
        name = "|".join(map(_build_term_pattern, common_words))
        patterns.append(rf"(?:(?<![^\W_])(?:{_TITLE_PATTERN}|[A-Z])|{name})[ _.,]{{1,2}}(?:{name})")
    return re.compile("|".join(patterns))


def find_mentions(
    db: Db, workspace: Workspace, hospital_codes: Set[str], pattern: re.Pattern[str]
) -> set[str]:
    """Return a tombstone for each text that matches `pattern` and is not another hospital's."""
    return {
        _make_text_tombstone(workspace, entry)
        for entry in free_text.iter_free_texts(db)
        if (not entry.hospitals or not hospital_codes.isdisjoint(entry.hospitals))
        and pattern.search(entry.text)
    }


def erase_texts(db: Db, workspace: Workspace, tombstones: Set[str]) -> int:
    """Erase the texts that match `tombstones`, and their copies in files. Return their count.

    The whole text goes, since the rest of it may describe the patient.
    """
    texts = [
        entry
        for entry in free_text.iter_free_texts(db)
        if _make_text_tombstone(workspace, entry) in tombstones
    ]
    for review_id in free_text.list_review_ids(db, texts):  # the caller publishes them again
        shutil.rmtree(workspace.get_review_directory(review_id), ignore_errors=True)
    for entry in texts:
        if entry.is_file_name:
            archive.remove_file_name(workspace, entry.row_id)
    free_text.erase_texts(db, texts)
    return len(texts)


def _build_term_pattern(term: str) -> str:
    """Match `term` as a whole word. A name must be capitalised, so that Will is not "will"."""
    if _SHORT_TERM_PATTERN.fullmatch(term):
        return _build_labelled_id_pattern(term)
    characters = re.findall(r"[^\W_]", term)
    if term.isalpha():
        pattern = "|".join({term, term.title(), term.upper()})
    elif len(characters) < MIN_GROUPED_DIGITS and not any(map(str.isalpha, characters)):
        pattern = re.escape(term)
    else:  # such as 999 000 1234 for 9990001234
        pattern = "(?i:{})".format(r"[\W_]{0,2}".join(characters))
    return rf"(?<![^\W_])(?:{pattern})(?![^\W_])"


def _build_labelled_id_pattern(term: str) -> str:
    """Match "case 7" and "cases 3, 7 and 8", but not "cases: 7" or "operation 7 days later"."""
    value = rf"(?<![^\W_])0*{term.lstrip('0') or '0'}(?![^\W_]|{_QUANTITY_SUFFIX_PATTERN})"
    label = _LABEL_PATTERN + _LABEL_SUFFIX_PATTERN
    earlier_ids = rf"(?:\d+{_LIST_SEPARATOR_PATTERN})"
    return (
        rf"{label}{earlier_ids}*{value}|{_PLURAL_LABEL_PATTERN}"
        rf"(?:{earlier_ids}+{value}|{value}{_LIST_SEPARATOR_PATTERN}\d)"
    )


def _make_text_tombstone(workspace: Workspace, entry: FreeText) -> str:
    message = f"erased text\n{entry.column}\n{entry.row_id}\n{entry.text}"
    return hmac.digest(workspace.secret_key, message.encode(), "sha256").hex()
