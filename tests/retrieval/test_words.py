"""Search without a model, in any script."""

import unicodedata

import pytest

DISTRACTIONS = ["The weather was fine", "今天天气很好", "Погода была хорошая", "Das Wetter war gut"]


@pytest.fixture
def told(chats):
    def told(*texts):
        for text in (*texts, *DISTRACTIONS):
            chats.terminal().say(text, "OK")

    return told


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        ("我的自行车停在车库后面", "自行车在哪里？"),
        ("周五用Grafana检查备份", "备份"),
        ("周五用Grafana检查备份", "grafana"),
        ("我养了一只猫", "猫"),
        ("来月東京に引っ越します", "東京"),
        ("パスポートは青い引き出しにあります", "パスポートはどこですか？"),
        ("Я купил зелёную лодку", "зелёная лодка"),
        ("Я купил зелёную лодку", "Какую лодку я купил?"),
        ("Ключі лежать у гаражі", "Де мій ключ?"),
        ("Der Schlüssel liegt in der Gießerei", "SCHLÜSSEL"),
        ("Der Schlüssel liegt in der Gießerei", "Giesserei"),
        (
            "Der Schlüssel liegt in der Gießerei",
            unicodedata.normalize("NFD", "Wo ist der Schlüssel?"),
        ),
        ("자전거를 차고에 세웠어요", "내 자전거는 어디에 있어요?"),
        ("열쇠는 서랍에 있다", "열쇠가 어디 있지?"),
        ("จักรยานของฉันจอดอยู่หลังโรงรถ", "จักรยานอยู่ที่ไหน"),
        ("Kupiłem zieloną łódkę w Gdańsku", "zielona lodka"),
        ("Mieszkam w Krakowie", "Kraków"),
        ("Klíče jsou ve sklepě", "Kde je klíč?"),
        ("Anahtarlarımı çekmeceye koydum", "Anahtar nerede?"),
        ("Yarın İstanbul'a gidiyorum", "istanbul"),
        ("Bisiklet garajda", "Bisikletim nerede?"),
        ("Le café est près de l'église", "Où est l'eglise ?"),
        ("Compré una bicicleta en Málaga", "¿Dónde compré las bicicletas?"),
        ("Asun Helsingissä", "Helsinki"),
        ("Το ποδήλατο είναι στο γκαράζ", "Πού είναι τα ποδήλατα;"),
        ("السيارة في المرآب", "أين سيارتي؟"),
        ("मेरी साइकिल गैराज में है", "साइकिल कहाँ है?"),
        ("Xe đạp của tôi ở nhà để xe", "xe dap o dau?"),
        ("Alice lives in Porto", "Where do I live?"),
        ("We bought two bicycles", "Which bicycle did we buy?"),
    ],
)
def test_it_is_found_and_injected(told, chats, memory, said, asked):
    told(said)

    assert memory.recall(asked).items[0].text == said
    assert said in chats.terminal().begin(asked)


@pytest.mark.parametrize(
    ("asked", "others"),
    [
        ("kiln-07", ["kiln-08", "kiln 07 08"]),
        ("C++", ["Plan C", "C#"]),
        ("C#", ["Plan C", "C++"]),
        ("lib/oven.py", ["lib/stove.py", "the oven in lib, py"]),
        ("#481", ["481", "#48"]),
    ],
)
def test_the_exact_identifier_ranks_first(told, memory, asked, others):
    told(f"We talked about {asked} at length", *(f"We talked about {other}" for other in others))

    assert memory.recall(asked).items[0].text == f"We talked about {asked} at length"


@pytest.mark.parametrize(
    "query",
    [
        '"',
        "NOT",
        "(",
        "*",
        "",
        " ",
        "boat NOT",
        'boat" OR "',
        "^boat*",
        "terms:boat",
        "NEAR(a b)",
        "$1",
        "\x00",
        "\ud800",
        "é" * 10**6,
    ],
    ids=lambda query: ascii(query[:12]),
)
def test_any_query_is_plain_text(told, memory, query):
    told("The boat is blue")

    found = memory.recall(query)

    assert found.status == ("ok" if "boat" in query else "empty")


def test_a_long_paste_is_searched_by_its_question(told, chats):
    told("The spare key is under the third flowerpot")
    paste = " ".join(f"Clause {i} binds party{i} to deliver goods{i}." for i in range(300))

    assert "flowerpot" in chats.terminal().begin(f"{paste}\nWhere is my spare key?")


def test_facts_that_differ_are_never_merged(memory):
    facts = [
        "Likes C",
        "Likes C++",
        "Prefers oolong",
        "Does not like smoked oolong",
        "The mill uses Redis",
        "The bakery dropped Redis",
    ]
    for fact in facts:
        memory.remember(fact)

    assert sorted(item.text for item in memory.recall("C C++ oolong Redis").items) == sorted(facts)
    assert len(memory.context("Hello").items) == len(facts)


def test_facts_that_share_only_a_frame_are_all_served(memory):
    choices = ("oolong tea", "window seats", "metric units", "short replies", "early trains")
    for choice in choices:
        memory.remember(f"Prefers {choice} whenever there is any choice at all")

    assert len(memory.recall("prefers").items) == len(memory.context("Hello").items) == 5


def test_what_only_the_assistant_says_becomes_no_fact(chats, memory):
    chat = chats.terminal()
    for i in range(20):
        chat.say(f"Go on, {i}", "You keep bees")

    assert memory.run("facts", status="all") == []
    assert {item.role for item in memory.recall("bees").items if "bees" in item.text} == {
        "assistant"
    }


def test_explain_says_why_an_item_was_chosen_and_another_was_not(told, memory):
    told("The boat is blue", "A boat needs oars and a bailer")
    oars, weather = (memory.recall(word).items[0].ref for word in ("oars", "weather"))
    retracted = memory.retract(memory.remember("The boat is red").ref).ref

    def why_not(ref):
        return memory.recall("blue boat", limit=1, why_not=ref).why_not

    (item,) = memory.recall("blue boat", limit=1, explain=True).items
    assert item.why["words"] > 0
    assert sum(item.why.values()) == pytest.approx(item.score, abs=0.4)
    assert "came in place" in why_not(oars)
    assert "no candidate" in why_not(weather)
    assert "retracted" in why_not(retracted)
