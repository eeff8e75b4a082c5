"""A small invented history: one person's errands with an assistant. Model-labelled.

It guards ranking in the tests, and shows the relevance classifier what a young store looks like.
"""

from datetime import UTC, datetime, timedelta

NOW = datetime(2031, 4, 1, tzinfo=UTC)

#: What the user said, what the assistant answered, and later prompts that should recall the first.
TURNS = [
    (
        "The greenhouse needs two new panes of glass before winter.",
        "I can list glaziers if you like.",
        [
            "What did we decide about the greenhouse?",
            "Any news on the greenhouse repairs?",
            "Order the glass for the greenhouse.",
        ],
    ),
    (
        "The tax form is in the blue drawer, and it is due on 30 April.",
        "Noted.",
        [
            "When is my tax form due?",
            "Help me finish the tax form.",
            "How do I fill in the tax form?",
        ],
    ),
    (
        "My bicycle is locked behind the bakery on Quince WorkerPool.",
        "Good to know.",
        ["Where did I leave my bicycle?", "Where is the bicycle?", "I can't find my bicycle."],
    ),
    (
        "I am allergic to walnuts, so never suggest recipes with them.",
        "Understood, no walnuts.",
        [
            "What am I allergic to?",
            "Can I eat this walnut cake?",
            "Bake something for me, but mind my allergies.",
        ],
    ),
    (
        "My sister Odile moved to Trondheim last month.",
        "That is a big move.",
        [
            "Where does my sister live now?",
            "What should I send Odile as a housewarming present?",
            "Look up trains to see Odile.",
        ],
    ),
    (
        "Piano practice is on Mondays at six.",
        "I will keep that in mind.",
        [
            "Which day is piano practice?",
            "Can I book the dentist during piano practice?",
            "Move piano practice to the calendar.",
        ],
    ),
    (
        "The staging database runs on kiln-07, port 5544.",
        "Got it.",
        [
            "Which port does the staging database use?",
            "Connect to the staging database.",
            "How do I log in to kiln-07?",
        ],
    ),
    (
        "We adopted a three-legged cat and named her Biscuit.",
        "Welcome, Biscuit!",
        ["What is my cat called?", "Biscuit is off her food, any ideas?", "How old is Biscuit?"],
    ),
    (
        "I take the 7:40 ferry to work.",
        "An early start.",
        ["Which ferry do I take?", "Is the ferry running today?", "I missed the ferry again."],
    ),
    (
        "The spare key is under the third flowerpot.",
        "Noted.",
        [
            "Where is the spare key?",
            "I'm locked out, where did I hide that key?",
            "Tell the plumber about the spare key.",
        ],
    ),
    (
        "I paid 340 euros for the second-hand loom.",
        "That sounds fair.",
        [
            "How much did the loom cost?",
            "I want to sell the loom, what price should I ask?",
            "How should I set up the loom?",
        ],
    ),
    (
        "My dentist is Dr Fennimore on Harbour Street.",
        "Saved.",
        [
            "Who is my dentist?",
            "Draft an email to the dentist to move the appointment.",
            "Call Dr Fennimore.",
        ],
    ),
    (
        "For the newsletter we chose Thursday mornings and a plain text layout.",
        "Plain text it is.",
        [
            "When does the newsletter go out?",
            "Let's write the next newsletter.",
            "How can I get more readers for the newsletter?",
        ],
    ),
    (
        "I prefer oolong to coffee in the afternoon.",
        "A calmer choice.",
        [
            "Do I prefer coffee or oolong?",
            "What do I drink in the afternoon?",
            "Add some oolong to the shopping list.",
        ],
    ),
    (
        "The landlord agreed to fix the boiler by Friday.",
        "I hope it is warm soon.",
        [
            "What did the landlord promise?",
            "The boiler is still broken.",
            "Write a firm letter to the landlord.",
        ],
    ),
    (
        "I ran my first half marathon in 2 hours 11 minutes.",
        "Congratulations!",
        [
            "What was my half marathon time?",
            "Make me a plan for the next half marathon.",
            "How do I beat my half marathon time?",
        ],
    ),
    (
        "Project Heron uses SQLite because the boats are often offline.",
        "That fits.",
        [
            "Why did we pick SQLite for Heron?",
            "What database does project Heron use?",
            "Add a migration to Heron.",
        ],
    ),
    (
        "Grandad's ninetieth birthday is on 12 June at Elm Hall.",
        "What an occasion.",
        ["Where is Grandad's party?", "When is Grandad's birthday?", "Write a toast for Grandad."],
    ),
    (
        "I lent my tent to Caspar for the festival.",
        "Noted.",
        ["Who has my tent?", "Did Caspar borrow something?", "Text Caspar that I need it back."],
    ),
    (
        "The sourdough starter gets fed every second evening.",
        "Regular meals help.",
        [
            "How often do I feed the starter?",
            "My sourdough smells odd.",
            "The starter has gone flat.",
        ],
    ),
    (
        "My passport expires in November.",
        "Renewals can take weeks.",
        [
            "When does my passport expire?",
            "Do I need to renew the passport before the trip?",
            "Book an appointment to get a new passport.",
        ],
    ),
    (
        "I am learning Basque with a tutor called Maite.",
        "A fine language.",
        [
            "Which language am I learning?",
            "Who is my tutor?",
            "Cancel tomorrow's lesson with Maite.",
        ],
    ),
    (
        "The van is a grey diesel with a dent in the sliding door.",
        "Noted.",
        [
            "What colour is the van?",
            "Write an advert for the van.",
            "How do I get the dent out of the van?",
        ],
    ),
    (
        "We booked the cottage in Wick for the first week of August.",
        "Lovely.",
        [
            "Where is the cottage that we booked?",
            "What should we pack for Wick?",
            "Find a restaurant near the cottage.",
        ],
    ),
    (
        "I stopped eating meat in January.",
        "I will suggest vegetarian dishes.",
        [
            "When did I stop eating meat?",
            "Do I eat meat?",
            "Plan a week of dinners, and remember how I feel about meat.",
        ],
    ),
    (
        "Backups of the photo archive go to the orange disk every Sunday.",
        "A good habit.",
        [
            "Where do the photo backups go?",
            "Check whether the backups ran.",
            "The orange disk is nearly full.",
        ],
    ),
    (
        "My manager Tamsin wants the audit report by the 18th.",
        "That is soon.",
        ["When is the audit report due?", "What did Tamsin ask for?", "Outline the audit report."],
    ),
    (
        "I planted garlic and broad beans in the north bed.",
        "Both are hardy.",
        [
            "What did I plant in the north bed?",
            "When can I harvest the garlic?",
            "The broad beans have blackfly.",
        ],
    ),
    (
        "The choir sings Fauré at the spring concert, and I am a tenor.",
        "Beautiful music.",
        ["What is the choir singing?", "Which part do I sing?", "Find a recording of the Fauré."],
    ),
    (
        "My locker at the pool is number 62.",
        "Saved.",
        [
            "What is my locker number?",
            "Which locker is mine?",
            "I'm at the pool and forgot the locker.",
        ],
    ),
]


def messages(turns: slice = slice(None)) -> list[dict[str, str]]:
    """Lines for `import jsonl`, three turns to a session. The user's have the ids `u0`, `u1`…"""
    return [
        {
            "id": f"{role[0]}{i}",
            "session": f"s{i // 3}",
            "author": role,
            "role": role,
            "at": (NOW - timedelta(days=60 - i // 3 * 5, minutes=-i)).isoformat(),
            "text": text,
        }
        for i, (said, reply, _) in list(enumerate(TURNS))[turns]
        for role, text in (("user", said), ("assistant", reply))
    ]


def questions(turns: slice = slice(None)) -> list[tuple[str, str]]:
    """Each prompt, with the id of its evidence."""
    return [(prompt, f"u{i}") for i, turn in list(enumerate(TURNS))[turns] for prompt in turn[2]]
