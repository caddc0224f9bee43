"""Finding a patient by what a reader types, however the name is spelt."""

import unicodedata

import sqlalchemy as sa
from anyascii import anyascii

# DICOM parts a name with "^" and "=", and people with a comma. An apostrophe is often left out.
_PUNCTUATION = str.maketrans("^=,", "   ", "'`")
# Registration systems that lack these letters spell them out, as passports do.
_SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ø": "oe", "ü": "ue", "å": "aa"})


def search_text(patient_name: str, patient_id: str, accession_number: str) -> str:
    """Build the text that is stored with a study for searching.

    Each value stands between spaces on a line of its own, so that one column can tell a whole value from
    a whole word, and that from a part of a word. A change here needs a migration that rebuilds the column.
    """
    names = _spellings(patient_name.replace("-", " "))
    return "".join(f"\n {value} " for value in (_fold(patient_id), _fold(accession_number), *names)) + "\n"


def matches(column: sa.ColumnElement[str], query: str) -> sa.ColumnElement[bool]:
    """Build the condition that every word of the query occurs in the stored text."""
    return _has_every_word(column, query, "{}")


def matches_whole_words(column: sa.ColumnElement[str], query: str) -> sa.ColumnElement[bool]:
    """Build the condition that every word of the query is a whole word of the stored text."""
    return _has_every_word(column, query, " {} ")


def closeness(column: sa.ColumnElement[str], query: str) -> sa.ColumnElement[int]:
    """Build a sort key: the very patient ID, then a whole accession number or name, whole words, the rest."""
    line = f"\n {_fold(query)} \n"
    return sa.case(
        (column.startswith(line, autoescape=True), 0),
        (column.contains(line, autoescape=True), 1),
        (matches_whole_words(column, query), 2),
        else_=3,
    )


def _has_every_word(column: sa.ColumnElement[str], query: str, pattern: str) -> sa.ColumnElement[bool]:
    conditions = []
    for word in filter(_fold, query.translate(_PUNCTUATION).split()):
        # An identifier is stored with its hyphens, and a name without them.
        forms = dict.fromkeys(form for text in _spellings(word) for form in (text, text.replace("-", " ")))
        conditions.append(sa.or_(*(column.contains(pattern.format(form), autoescape=True) for form in forms)))
    return sa.and_(*conditions) if conditions else sa.false()


def _spellings(text: str) -> list[str]:
    """List the ways to write the text in plain letters: Müller is both muller and mueller."""
    spelt_out = unicodedata.normalize("NFC", text.casefold()).translate(_SPELT_OUT)
    return list(dict.fromkeys((_fold(text), _fold(spelt_out))))


def _fold(text: str) -> str:
    """Drop letter case, accents, apostrophes and the marks between the parts of a name."""
    # The acute accent is a common stand-in for an apostrophe, and normalising would make a space of it.
    letters = unicodedata.normalize("NFKD", text.replace("\N{ACUTE ACCENT}", "'").casefold())
    plain = "".join(map(_plain, letters))
    return " ".join(plain.casefold().translate(_PUNCTUATION).split())


def _plain(letter: str) -> str:
    """Give the ASCII for a Latin letter or a mark. Other scripts stay, or unlike names would become alike."""
    if letter.isascii():
        return letter
    if unicodedata.combining(letter):
        return ""
    is_latin = unicodedata.name(letter, "").startswith(("LATIN", "MODIFIER"))
    return (
        anyascii(letter) if is_latin or unicodedata.category(letter) in ("Pd", "Pi", "Pf", "Cf") else letter
    )
