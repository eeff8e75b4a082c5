"""What a turn is given beyond the profile: the lines that bear on it, and no others."""

import pytest

from deltos.text.small_talk import is_small_talk


@pytest.fixture(params=["words", "meaning"])
def tell(request, chats):
    """Return a function that holds one conversation, from prompts or pairs with a reply."""
    if request.param == "meaning":
        request.getfixturevalue("semantic")

    def hold(*turns):
        chat = chats.terminal()
        for turn in turns:
            chat.say(*(turn if isinstance(turn, tuple) else (turn,)))
        if request.param == "meaning":
            request.getfixturevalue("memory").index()

    return hold


def given(memory, prompt):
    """Return the texts that a prompt draws beyond the profile."""
    profile = {item.text for item in memory.context("", peer="user").items}
    return [i.text for i in memory.context(prompt, peer="user").items if i.text not in profile]


def block(memory, prompt):
    return memory.context(prompt, peer="user").text


@pytest.mark.parametrize(
    ("said", "query"),
    [
        ("My cat Pixel has asthma, what should I watch for?", "cat asthma"),
        ("the van failed its inspection can you find me a garage?", "van inspection"),
        ("Mein Kater hat Asthma, worauf muss ich achten?", "Kater Asthma"),
    ],
)
def test_a_message_that_ends_in_a_question_still_states_things(tell, memory, said, query):
    tell(said, f"what about {query}?")

    assert memory.recall(query, peer="user").items[0].text == said


def test_a_task_gets_the_rule_and_no_old_reports(tell, memory):
    tell(
        "when you add debug output always use the logger, never print",
        *[(f"fix the refund flow test {n}", "Done. All tests pass.") for n in range(8)],
        *[("try again", "Trying again.")] * 9,
    )

    assert "always use the logger" in block(memory, "add some debug output to the refund flow")
    assert len(given(memory, "add some debug output to the refund flow")) <= 4
    assert "All tests pass" not in block(memory, "run the tests")
    assert given(memory, "try again") == []


def test_greetings_get_nothing(tell, memory):
    tell(
        "good morning, I always run before work",
        "go ahead and book the ferry",
        "好的，我喜欢喝绿茶",
    )

    for prompt in ("good morning", "go ahead", "好的谢谢", "Guten Morgen!", "👍"):
        assert given(memory, prompt) == []


@pytest.mark.parametrize(
    "text",
    ["ok thanks!", "Thank you so much", "sounds good", "vielen Dank", "muchas gracias", "hiii",
     "спасибо большое", "ありがとうございます", "how are you?", "hahaha", "yes please"],
)  # fmt: skip
def test_small_talk_is_recognised(text):
    assert is_small_talk(text)


@pytest.mark.parametrize(
    "text",
    ["thanks, and my locker?", "good restaurants", "morning routine", "who am I", "no peanuts",
     "好的医生", "62", "is it Tuesday", "next appointment?", "stop words"],
)  # fmt: skip
def test_a_short_prompt_with_a_subject_is_no_small_talk(text):
    assert not is_small_talk(text)


def test_the_answer_comes_without_the_earlier_denials(tell, memory):
    tell(
        ("what's my blood type?", "I don't have any record of your blood type."),
        ("do you know my blood type", "You haven't told me your blood type, sorry."),
        ("blood type, any idea?", "I couldn't find any mention of your blood type."),
        "My blood type is O positive",
    )

    text = block(memory, "What is my blood type?")

    assert "O positive" in text
    assert not any(words in text for words in ("record", "told me", "mention"))


def test_one_decision_is_not_buried_by_many_checks(tell, memory):
    tell("Let's run the backup job at 3am, because the disks are idle then")
    for day in range(25):
        tell((f"check the backup job for day {day}", f"The backup job ran on schedule, {day} GB."))

    assert "disks are idle" in block(memory, "Why did we schedule the backup job when we did?")


def test_a_request_brings_the_passage_of_its_reply_that_answers(tell, memory):
    padding = "The session object is created per request and closed by the middleware. " * 9
    reply = (
        f"I looked into it. {padding}\n\nThe relationship was loaded lazily outside the event "
        f"loop, so I added `selectinload(Order.items)` to the query.\n\n{padding}\n\n"
        "That is the whole fix."
    )
    tell(("orders page crashes with MissingGreenlet, please sort it", reply), "fix the footer")

    assert "selectinload" in block(memory, "how did we fix the MissingGreenlet error?")


@pytest.mark.parametrize(
    ("said", "prompt"),
    [
        ("Our accountant is Perpetua Voss", "whos our acountant agian?"),
        ("our acountant is Perpetua Voss", "Who is our accountant?"),
        ("The spare key is under the planter", "where's our spare key, under which plnater?"),
        (
            "Die Winterreifen liegen bei Onkel Udo in der Scheune",
            "wo hab ich die Reifen eingelagert?",
        ),
        ("Jätin mökin avaimet naapurille Sepolle", "Kenellä mökin avain on?"),
        ("De fietssleutel ligt in de keukenla", "waar is mijn sleutel?"),
        ("我对花生过敏", "周末朋友要来家里吃饭，菜单还没有定下来。我之前说过我对什么过敏吗？"),
    ],
)
def test_it_is_found_through_typos_compounds_and_inflections(tell, memory, said, prompt):
    tell("I play the oboe", said, "Das Wetter war schön", "the bins go out on Monday")

    assert said in block(memory, prompt)


def test_a_word_that_is_spelled_right_is_not_taken_for_another(tell, memory):
    tell("The house on the corner is for sale", "I sowed carrots")

    assert given(memory, "Where is my horse?") == given(memory, "Where are my parrots?") == []


def test_a_question_about_several_things_covers_their_sessions(tell, memory):
    tell(*(f"The trip to Ghent, day {n}: I visited the city again" for n in range(14)))
    for city in ("Tartu", "Graz", "Leiden"):
        tell(f"Last spring I visited the city of {city} with my sister")

    text = block(memory, "Which cities have I visited?")

    assert all(city in text for city in ("Ghent", "Tartu", "Graz", "Leiden"))


def test_past_its_allowance_a_conversation_is_answered_only_about_the_past(chats, memory):
    said = ["The gate hinge is rusty", "The pond pump is clogged"]
    for text, where in zip(said, ("at the top", "with weed"), strict=True):
        chats.terminal().say(f"{text} {where}")
    memory.run("config", key="conversation_budget", value="10")
    chat = chats.terminal()

    assert said[0] in chat.say("Order oil for the gate hinge")
    assert said[1] not in chat.say("Order a filter for the pond pump")
    assert said[1] in chat.say("What did I say about the pond pump?")
    chat.provider.on_pre_compress(chat.history)
    assert said[1] in chat.say("Order a filter for the pond pump")
