"""Which days a text names. Today is Tuesday, 1 April 2031, unless a test says otherwise."""

from datetime import date

import pytest

from deltos.text.dates import find_mentions, find_period

TODAY = date(2031, 4, 1)


def days(text, today=TODAY):
    period = find_period(text, today)
    return period and " ".join(dict.fromkeys(map(str, (period.first, period.last))))


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("on 3 May, 2030", "2030-05-03", "2030-05-03"),
        ("on May 3rd", "2030-05-03", "2030-05-03"),
        ("on 2031-02-28", "2031-02-28", "2031-02-28"),
        ("in February", "2031-02-01", "2031-02-28"),
        ("last Friday", "2031-03-28", "2031-03-28"),
        ("last weekend", "2031-03-29", "2031-03-30"),
        ("last month", "2031-03-01", "2031-03-31"),
        ("two weeks ago", "2031-03-16", "2031-03-20"),
        ("in the past 3 days", "2031-03-29", "2031-04-01"),
        ("during the winter of 2029", "2029-12-01", "2030-02-28"),
        ("in 2028", "2028-01-01", "2028-12-31"),
    ],
)
def test_a_period_is_read_from_the_day_of_asking(text, first, last):
    period = find_period(f"What happened {text}?", date(2031, 4, 1))

    assert (period.first.isoformat(), period.last.isoformat()) == (first, last)


@pytest.mark.parametrize("text", ["May I ask?", "on 31 February", "port 2030", "We march on"])
def test_what_is_no_date_is_not_read_as_one(text):
    assert find_period(text, date(2031, 4, 1)) is None


NAMED = {
    "2031-03-30": """the day before yesterday|vorgestern|anteayer|avant-hier|anteontem|позавчера
        |前天|一昨日""",
    "2031-03-31": """Was habe ich gestern gemacht?|gestern Morgen|¿qué hice ayer?
        |qu'est-ce que j'ai fait hier ?|hier soir|o que fiz ontem?|что я делал вчера?|我昨天做了什么
        |昨日何をしましたか""",
    "2031-04-01": "heute Morgen|esta mañana|aujourd’hui|hoje|сегодня|今天|今朝|this Tuesday",
    "2031-04-02": """tomorrow|Guten Morgen, morgen kommt der Klempner|Morgen fliege ich
        |mañana por la mañana|manana|demain|amanhã|завтра|明天去北京|明日は休み""",
    "2031-04-03": """the day after tomorrow|übermorgen|pasado mañana|après-demain|depois de amanhã
        |послезавтра|后天|明後日|we moved the dentist to Thursday""",
    "2031-04-04": """The dentist is on Friday|dentist Friday 3pm|I'll see her on Friday|next Friday
        |I booked a table for Friday|am Freitag|el viernes|vendredi|na sexta|в пятницу
        |周五|金曜日に""",
    "2031-03-28": """I saw her on Friday|On Friday we went out|since Friday|letzten Freitag
        |Ich habe am Freitag Brot gekauft|el viernes pasado|el viernes cené fuera|vendredi dernier
        |na sexta-feira passada|в прошлую пятницу|в пятницу я ходил в кино|上周五|先週の金曜日""",
    "2031-04-11": """Friday next week|nächste Woche Freitag|el viernes de la semana que viene
        |в пятницу на следующей неделе|下周五|来週の金曜日""",
    "2031-03-24 2031-03-30": """letzte Woche|la semana pasada|la semaine dernière|semana passada
        |на прошлой неделе|上个星期|先週""",
    "2031-04-07 2031-04-13": """next week|nächste Woche|la próxima semana|la semaine prochaine
        |semana que vem|на следующей неделе|下周一起吃饭|来週""",
    "2031-05-01 2031-05-31": """nächsten Monat|el mes que viene|le mois prochain|no próximo mês
        |в следующем месяце|下个月|来月""",
    "2031-02-01 2031-02-28": "im Februar|en febrero|en février|em fevereiro|в феврале|二月|２月",
    "2031-03-29": """vor drei Tagen|hace 3 días|il y a trois jours|há três dias|три дня назад
        |三天前|3日前""",
    "2031-04-04 ": "in three days|in 3 Tagen|dentro de tres días|dans 3 jours|через три дня|3日後",
    "2031-06-12": """We fly on 12 June|The wedding is on June 12th|am 12. Juni|el 12 de junio
        |le 12 juin|12 de junho|12 июня|六月十二号|6月12日""",
    "2030-06-12": "We flew on 12 June|I booked the flight on 12 June|去年6月12日|12 июня 2030",
    "2031-06-01 2031-06-30": "My passport expires in June|next June|I'm moving in June",
    "2030-06-01 2030-06-30": "What is the name of the place that I visited in June?|last June",
    "2032-01-04 2032-01-09": "we booked a cabin for Jan 4 to 9|I'll be away 4-9 January",
    "2031-01-04 2031-01-09": "we were in a cabin from Jan 4 to 9",
    "2031-12-28 2032-01-03": "We're staying Dec 28 - Jan 3",
    "2032-01-01 2032-01-31": "ab Januar bin ich in Elternzeit|me mudo a Querétaro en enero",
    "2031-01-01 2031-01-31": "im Januar war ich in Rom|¿qué compré en enero para la casa?",
    "2028-09-01 2028-09-30": "during September 2028|seit September 2028|2028年9月",
    "2031-03-25": "The deadline is 25 March",
    "2032-02-29": "The party is on 29 February",
}


@pytest.mark.parametrize(
    ("text", "meant"),
    [(text.strip(), meant.strip()) for meant, texts in NAMED.items() for text in texts.split("|")],
)
def test_everyday_words_name_their_days(text, meant):
    assert days(text) == meant


@pytest.mark.parametrize(
    "text",
    """Guten Morgen!|Morgen, wie geht's?|jeden Morgen|Ich bin hier|Hier ist der Code|ik ben hier
    |corro por la mañana|hoy en día|vivo en Santo Domingo|na segunda tentativa|hoje em dia
    |le lundi je nage|завтрак|в среду разработки|目前天气很好|然后天黑了|每周五|一周三次|五月天
    |明日香さん|毎週月曜日|every Friday|on Fridays|Monday to Friday|on Black Friday|the next day
    |I finished it in two weeks|these days|the Monday report|13月|再来年|大后天""".split("|"),
)
def test_false_friends_and_habits_name_no_day(text):
    assert days(text.strip()) is None


def test_a_mention_has_its_words_as_written_and_says_if_they_are_relative():
    text = "İpek said Yesterday that we fly on 12 June, and Nächste Woche too"

    found = [(each.words, each.is_relative) for each in find_mentions(text, TODAY)]

    assert found == [("12 June", False), ("Yesterday", True), ("Nächste Woche", True)]
