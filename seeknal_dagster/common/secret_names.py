"""Classifies a setting as a credential by its name, and by its value if the name is ambiguous."""

import re
from enum import Enum, auto
from functools import lru_cache


class _NameClass(Enum):
    ORDINARY = auto()
    DATA_KEY = auto()
    """Such as `sort_key`. Some services call a credential their primary key, though."""
    AMBIGUOUS = auto()
    """Such as `acme_key` or `page_token`."""
    SECRET = auto()


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+")
_SECRET_STEM = re.compile(
    r"passw(or[dt]|d|$)|passphrase|passcode|secret(?!ar|ion)|credential|webhook|authorization"
    r"|(api|access|private)key|(api|auth|access|bearer|refresh)token"
)
_SECRET_NOUN = re.compile(r"pw|pwd|(db|pg|smtp)?(pass|pwd)|\w*token|auth|dsn|jwt|bearer|creds")
_AMBIGUOUS_NOUN = re.compile(r"\w*key|pat|salt|pepper|cookie|sas|sig|signature|hmac")
_DEPLOYMENT_SUFFIXES = _split_words(
    "prod production prd live stage staging stg dev development test qa uat sandbox local ci "
    "old new backup ro rw readonly eu us v b base value"
)
# As the last word, these name a property of a credential and not the credential.
_PROPERTY_SUFFIXES = _split_words(
    "count length len size limit budget column columns col field name type method mode scheme "
    "file path dir ttl timeout expiry lifetime days hours minutes seconds date at rate policy "
    "enabled required symbol status event events level kind day version retries provider "
    "prefix region min max backend fields"
)
_ADDRESS_SUFFIXES = _split_words("url uri endpoint host address id")
_CREDENTIAL_QUALIFIERS = _split_words(
    "api access private auth signing encryption license licence master admin ssh gpg pgp deploy "
    "consumer subscription stripe openai anthropic sendgrid mailgun"
)
_DATA_QUALIFIERS = _split_words(
    "sort sorting primary secondary foreign unique natural surrogate composite business join "
    "merge group grouping order partition cluster shard dist distribution dedup dedupe lookup "
    "index row column record entity cache object s file path json map dict config asset public "
    "idempotency routing message batch date day week month year time period customer product "
    "store region country source target metric feature"
)
_NON_CREDENTIAL_QUALIFIERS = _split_words(
    "page next continuation cursor sync resume delta pagination start stop end eos bos pad mask "
    "unk sep max min per base quote first second last single multi low high season boarding"
)

_CREDENTIAL_FORMAT = re.compile(
    r"([sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-(ant|proj)-)[\w-]{8,}"
    r"|eyJ[\w-]+\.[\w-]+\.[\w-]+|https://hooks\.slack\.com/\S+"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----.*",
    re.DOTALL,
)
_RANDOM_TEXT = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z\d+/]{24,}={0,2}")
_OPAQUE_TEXT = re.compile(r"(?=.*([A-Za-z]+\d+){3})[\w-]{16,}")
_DATA_VALUE = re.compile(
    r"[\d.,:/ TZ+-]*|[\w./=-]+\.(csv|tsv|json|jsonl|parquet|xlsx|txt|gz)|[a-z_]+_(id|key|date|at)"
)
_COLUMN_NAMES = re.compile(r"[a-z]{1,14}([_., ]+[a-z]{1,14})*\d{0,4}|[A-Z]{1,8}[_-]?\d*")
_REGION = re.compile(r"[a-z]{2}-[a-z]+-\d")
_CURRENCY_CODE = re.compile(r"[A-Z]{3}")
_MIN_AMBIGUOUS_LENGTH = 6


def is_secret_name(name: str) -> bool:
    """Whether `name` alone identifies a credential. False for an ambiguous name."""
    return _classify_name(name) is _NameClass.SECRET


def is_secret_value(name: str, value: str) -> bool:
    """Whether `value` must be masked when it is the value of the setting `name`."""
    name_class = _classify_name(name)
    if name.lower() == "token" and _CURRENCY_CODE.fullmatch(value):
        return False
    if name_class is _NameClass.SECRET or _CREDENTIAL_FORMAT.fullmatch(value):
        return True
    if name_class is _NameClass.DATA_KEY:
        is_opaque_variable = name.isupper() and _OPAQUE_TEXT.fullmatch(value)
        return bool(is_opaque_variable or _RANDOM_TEXT.fullmatch(value))
    if name_class is _NameClass.ORDINARY or len(value) < _MIN_AMBIGUOUS_LENGTH:
        return False
    # An upper-case name is an environment variable, which seldom holds a column name.
    is_column_name = not name.isupper() and _COLUMN_NAMES.fullmatch(value)
    return not (is_column_name or _DATA_VALUE.fullmatch(value) or _REGION.fullmatch(value))


@lru_cache(maxsize=4096)
def _classify_name(name: str) -> _NameClass:
    words = [word.lower() for word in _WORD.findall(name)]
    while len(words) > 1 and words[-1] in _DEPLOYMENT_SUFFIXES:
        words.pop()
    if _SECRET_STEM.search("".join(words)):
        return _NameClass.AMBIGUOUS if words[-1] in _PROPERTY_SUFFIXES else _NameClass.SECRET
    if not words or words[-1] in _PROPERTY_SUFFIXES or words[-1] in _ADDRESS_SUFFIXES:
        return _NameClass.ORDINARY
    classes = (_classify_word(words, index) for index in range(len(words)))
    return max(classes, key=lambda name_class: name_class.value)


def _classify_word(words: list[str], index: int) -> _NameClass:
    word, qualifier = words[index], words[index - 1] if index else ""
    if word in ("key", "keys", "token", "tokens") and qualifier in _CREDENTIAL_QUALIFIERS:
        return _NameClass.SECRET
    if _SECRET_NOUN.fullmatch(word):
        is_secret = index == len(words) - 1 and qualifier not in _NON_CREDENTIAL_QUALIFIERS
        return _NameClass.SECRET if is_secret else _NameClass.AMBIGUOUS
    if word == "key" and qualifier in _DATA_QUALIFIERS:
        return _NameClass.DATA_KEY
    return _NameClass.AMBIGUOUS if _AMBIGUOUS_NOUN.fullmatch(word) else _NameClass.ORDINARY
