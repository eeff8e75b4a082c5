import pytest


@pytest.mark.parametrize(
    ("known", "new", "same"),
    [
        ("Prefers oolong", "PREFERENCE: prefers  oolong!", True),
        ("Likes tea, not coffee", "Likes tea (not coffee).", True),
        ("Likes C", "Likes C++", False),
        ("Likes C", "Likes C#", False),
        ("Prefers oolong", "Does not like smoked oolong", False),
        ("Sets the freezer to 5", "Sets the freezer to -5", False),
        ("Runs 1.5 km", "Runs 1 5 km", False),
        ("Pays in $", "Pays in €", False),
        ("The mill uses Redis", "The bakery dropped Redis", False),
    ],
)
def test_only_the_same_words_are_a_duplicate(cli, desk, known, new, same):
    desk.fact(known)
    desk.fact(new, "candidate")

    cli.json("consolidate", "--promote-candidates", "--apply")

    assert desk.facts() == sorted([known] if same else [known, new])


def test_the_card_never_outgrows_its_size(cli, desk):
    new = [{"content": f"Owns boat {n}", "status": "candidate"} for n in range(60)]
    desk.applied({"subject_peer_id": "user", "observer_peer_id": "ai", "new_facts": new})

    plan = cli.json("maintenance", "--promote-candidates", "--apply")

    assert (len(desk.facts()), len(desk.card())) == (60, 40)
    cli.json("undo", plan["run"], "--apply")
    assert (desk.facts(), desk.card()) == ([], [])


def test_a_retracted_name_does_not_open_the_card_again(cli, desk):
    cli.json("peer", "add", "ines", "--display-name", "Inês")
    desk.fact("Sails", peer="ines")
    cli.json("consolidate", "--peer", "ines", "--apply")
    cli.json("retract", cli.json("cards")[0]["refs"][0])

    plan = cli.json("consolidate", "--peer", "ines", "--apply")

    assert (plan["card_additions"], desk.card("ines")) == ([], [])


def test_plans_are_also_shown_as_text(cli, desk):
    desk.fact("Keeps bees", "candidate")

    for command in ("consolidate", "maintenance"):
        run = cli(command, "--promote-candidates")
        assert "- promote: Keeps bees" in run.out
        assert "preview" in run.err
