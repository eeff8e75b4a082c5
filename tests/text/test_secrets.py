import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.secret_filter import INVENTED, SecretCase, read_secret_cases
from deltos.text import secret_labels
from deltos.text.secrets import MASK, remove_secrets

RANDOM = "Zq7x" * 10
SEED_PHRASE = "ripple orbit canvas tumble lizard ocean velvet harvest pigeon maple sunset drift"


@pytest.mark.parametrize(
    "secret",
    [
        "sk-ant-api03-" + RANDOM,
        "sk_live_" + RANDOM,
        "ghp_" + RANDOM,
        "xoxb-" + "1234567890-" + RANDOM,
        "AKIA" + "Q7" * 8,
        "AIza" + RANDOM,
        "hf_" + RANDOM,
        "unheard_of_" + RANDOM,
        "pypi-" + RANDOM * 50,
        f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
        "123456789:" + RANDOM[:35],
        f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\n{RANDOM}\n-----END RSA PRIVATE KEY-----",
        f"-----BEGIN OPENSSH PRIVATE KEY-----\n{RANDOM}\n{RANDOM}",
    ],
    ids=lambda secret: secret[:12],
)
def test_a_secret_goes_and_the_words_around_it_stay(secret):
    assert remove_secrets(f"Use {secret} for the shed.") == f"Use {MASK} for the shed."


@pytest.mark.parametrize(
    "template",
    [
        "My password is {}.",
        "I changed my password to {}",
        "the wifi password at home is {}",
        "The password for the shed router is {}, I think",
        "The password for admin42 is {}",
        "{} is my password",
        "**Password:** {}",
        "Password:\n{}\nUser: ada",
        "| User | Password |\n|---|---|\n| ada | {} |",
        "DB_PASS={}",
        "Uid=sa;Pwd={};Encrypt=true",
        "SECRET_KEY_BASE={}",
        "My secret key: {}",
        "the secret token is {}",
        '{{"api_key": "{}", "port": 80}}',
        "aws_secret_access_key = {}",
        "Authorization: Bearer {}",
        "Cookie: theme=dark; sid={}",
        "login: ada / {}",
        "postgres://ada:{}@db.example.invalid/shed",
        "https://example.invalid/?token={}&page=2",
        "--password {} --verbose",
        "mysql -u ada -p{} shed",
        "curl -s -u ada:{} https://example.invalid",
        "sshpass -p '{}' ssh shed",
        "echo {} | sudo -S true",
        "la contraseña del router es {}",
        "İstanbul'daki wifi şifresi {}",
        "пароль от почты: {}",
        "我的密码是{}，别说",
    ],
)
@pytest.mark.parametrize("secret", ["hunter2hunter2", RANDOM], ids=["chosen", "random"])
def test_a_value_is_secret_by_its_label_or_place(template, secret):
    assert remove_secrets(template.format(secret)) == template.format(MASK)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("the password is {}, all lowercase", "sunflower"),
        ("my passphrase is {}.", "velvet anchor mango"),
        ('password = "{}"', "rain barrel"),
        ("the PIN for my card is {}.", "4827"),
        ("my card is {}, due in May", "4539 1488 0343 6467"),
        ("backup codes:\n{}\nKeep them safe", "4a1f9-c2b07\n88d3e-10fa2"),
        ("my seed phrase is {} and I lost the wallet", SEED_PHRASE),
        ("AccountName=shed;AccountKey={};EndpointSuffix=example.invalid", RANDOM + "=="),
        ("token={} next", RANDOM * 100),
    ],
    ids=lambda each: each[:16],
)
def test_words_numbers_and_lists_go_whole(template, secret):
    assert remove_secrets(template.format(secret)) == template.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "What is the wifi password again?",
        "password: str",
        'token = request.headers.get("X-Auth")',
        "api_key = settings.PAYMENTS_API_KEY",
        "sk-1234-fix-login-redirect",
        "pk_customer_orders_2024",
        "The password is too short",
        "max_tokens: 4096, token = 500",
        "The secret is patience",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
        "password=$DB_PASSWORD",
        "mysql -u ada -p shed",
        "curl -u ada:$PASS https://example.invalid",
        "The spare key is under the mat",
        '{"key": "3f786850-e387-550f-dab8-36ed7e6dc881"}',
        "The door code is 4471",
        "2. **Use a password manager**: it remembers them",
    ],
)
def test_questions_code_and_ordinary_text_are_left_alone(text):
    assert remove_secrets(text) == text


def test_the_seen_cases_are_masked_and_their_look_alikes_are_not():
    cases = read_secret_cases(INVENTED / "secrets-seen.jsonl")
    missed = [secret for case in cases for secret in case.leaks(remove_secrets)]
    altered = [c.text for c in cases if not c.secrets and remove_secrets(c.text) != c.text]

    assert len(missed) <= 0.02 * sum(len(case.secrets) for case in cases)
    assert altered == []


def test_the_benchmark_counts_a_partly_masked_secret_as_missed():
    case = SecretCase("it is {0}", ["velvet anchor"], "prose")

    assert case.leaks(lambda text: text.replace("velvet", MASK)) == ["velvet anchor"]
    assert case.leaks(lambda text: text.replace("velvet anchor", MASK)) == []


PIECES = [
    *" \n\"'`=:@|,/*İß\ud800\x00",
    *(
        "password",
        "token",
        "pin ",
        "key",
        " is ",
        "sk-",
        "://",
        "curl -u ",
        "密码",
        "backup codes ",
    ),
    *("Hunter#22", "4827", "sunflower", "login ", "seed phrase ", SEED_PHRASE, RANDOM, MASK),
]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_a_second_pass_changes_nothing(text):
    once = remove_secrets(text)

    assert remove_secrets(once) == once


def test_a_table_with_a_label_in_every_row_is_read_once(monkeypatch):
    judged, judge = [], secret_labels.judge
    monkeypatch.setattr(secret_labels, "judge", lambda *given: judged.append(1) or judge(*given))
    table = "a@password,a\n" * 300 + "Xq7!mz92Lp,a\n"
    assert remove_secrets(table).endswith(f"{MASK},a\n")
    assert len(judged) < 10 * 300
