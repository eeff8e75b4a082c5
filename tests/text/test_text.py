import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deltos.hosts.hermes.envelopes import clean
from deltos.hosts.hermes.mirror import split_entries
from deltos.model.errors import InvalidInput
from deltos.model.refs import Ref, check_name, split_ref
from deltos.retrieval.prompt import read_prompt
from deltos.text.dates import find_period
from deltos.text.quoting import quote
from deltos.text.sentences import spans
from deltos.text.terms import stem, terms, words

seeded = settings(derandomize=True, deadline=None, database=None)
RANDOM = "Zq7x" * 10


@pytest.mark.parametrize(
    "forms",
    [
        "live lives lived living",
        "stop stopped stopping",
        "family families",
        "buy bought buying",
        "box boxes",
        "adopt adoption adopted",
        "hike hiking hikes",
        "class classes",
        "movie movies",
    ],
)
def test_the_forms_of_a_word_share_a_stem(forms):
    assert len({stem(word) for word in forms.split()}) == 1


@pytest.mark.parametrize(
    "words", ["plan plane", "car care", "new news", "hop hope", "even evening"]
)
def test_different_words_do_not(words):
    assert len({stem(word) for word in words.split()}) == 2


PIECES = [
    "[",
    "]",
    "\n",
    " ",
    '"',
    "?",
    "§",
    "<memory-context>",
    "</memory-context>",
    "password",
    ": ",
    "=",
    "sk-",
    RANDOM,
    "://",
    "@",
    "last ",
    "999 years ago",
    "may ",
    "31",
    "東京",
    "ไทย",
    "\u0301",
    "\ud800",
    "\x00",
    "'s",
    "#",
    "++",
]
texts = st.text() | st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join)


@seeded
@given(texts)
def test_a_query_asks_only_for_plain_terms(text):
    asked = [word.term for word in read_prompt(text).words]

    assert all(term and not set(term) & set('" $\n') for term in (*asked, *terms(text)))


@seeded
@given(texts, st.dates())
def test_a_period_is_never_backwards(text, today):
    period = find_period(text, today)

    assert period is None or period.first <= period.last


@seeded
@given(texts, st.integers(2, 50))
def test_passages_cover_the_text(text, size):
    pieces = [text[start:end] for start, end in spans(text, size)]

    assert "".join(pieces) == text and max(map(len, pieces)) <= size


@seeded
@given(texts)
def test_a_quotation_is_one_line_that_closes_nothing(text):
    quoted = quote(text)

    assert len(quoted.splitlines()) == 1 and quoted.count('"') == 2 and "</" not in quoted


@seeded
@given(texts)
def test_cleaned_text_can_be_stored(text):
    assert b"\x00" not in clean(text, "user", "Ada").encode()


@seeded
@given(
    st.lists(
        texts.map(str.strip).filter(lambda entry: entry and not {*"§\ufffd"} & {*entry}),
        unique=True,
    )
)
def test_entries_survive_being_joined_as_hermes_joins_them(entries):
    assert split_entries("\n§\n".join(entries)) == entries


@seeded
@given(texts, texts)
def test_a_ref_gives_back_its_parts_or_the_name_is_refused(workspace, name):
    try:
        ref = Ref.of(check_name(workspace, "it"), check_name(name, "it"), "v1")
    except InvalidInput:
        return
    assert split_ref(ref) == (workspace, name, "v1") == (ref.workspace, ref.record, ref.version)


@seeded
@given(st.text("ab7 '.:/@_#+-\n", max_size=30))
def test_a_line_has_the_same_words_whether_or_not_it_is_ascii(line):
    assert words(f"{line} ж") == [*words(line), "ж"]
