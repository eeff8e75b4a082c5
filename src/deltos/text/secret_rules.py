"""What counts as a secret: the words that announce one, and the judgement of a value.

`secret_labels` finds a label, a value and the link between them. The weaker the label and the
looser the link, the more the value must look like a secret rather than code, a placeholder or a
word.
"""

import re
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from .patterns import lazy_pattern

#: No more of a word than this is read to judge it.
MAX_WORD = 300

Span = tuple[int, int]


class LabelKind(Enum):
    """What a label announces, which decides how much its value must look like a secret."""

    PASSWORD = auto()
    #: Often a password, but as often an ordinary word, so a plain word is no value in prose.
    PASS = auto()
    TOKEN = auto()
    #: A word with many meanings, which counts only before a long random value.
    KEY = auto()
    PIN = auto()
    #: Groups of letters and digits, perhaps in a list.
    CODES = auto()
    SEED_PHRASE = auto()
    #: A word that may announce a seed phrase, or a list of garden seeds.
    WALLET = auto()
    LOGIN = auto()
    COOKIE = auto()
    CARD = auto()


#: Words are in lower case, and Latin ones have no accents. `_` stands for any one separator within
#: a phrase. A `*` marks the side on which a label may be joined to other letters, as in compounds
#: and inflections. Labels in other scripts may be joined on both sides.
LABELS = {
    LabelKind.PASSWORD: """
        *password* *passwd *passwort* *passphrase* *passcode* *pwd pass_word pass_phrase
        pass_code pasword paswd passwrod pasowrd passowrd passwod passwor passwoord passw
        passord* paswoord pssword psswd psword passwrd passward *pw p_w pswd pswrd psw pword
        psk requirepass masterauth identified_by wifi_key wi_fi_key wpa_key network_key
        shared_key wifi_code wi_fi_code wifi_pass admin_pass root_pass my_pass clave_del
        clave_wifi mi_clave community_string server_community security_answer secret_answer
        *kennwort *wachtwoord* contrasena* contrasenya contrasinal senha* palavra_passe
        mot_de_passe mots_de_passe mdp parola_d_ordine *losenord* *adgangskode* kodeord*
        *salasana* haslo hasla haslem heslo hesla *jelszo* *jelszav* parola parolam parool
        sifre* lozinka geslo slaptazodis sandi sandinya katasandi kata_laluan mat_khau
        nenosiri lykilord парол лозинка κωδικ סיסמ كلمة_المرور كلمة_السر كلمة_مرور كلمة_سر
        باسورد رمز_عبور گذرواژه پسورد पासवर्ड পাসওয়ার্ড கடவுச்சொல் รหัสผ่าน 密码 密碼 口令
        パスワード 合言葉 비밀번호 비번 암호 패스워드""",
    LabelKind.PASS: """
        *pass encryption_key decryption_key clave koden wlan_schlussel cle_wifi code_wifi пасс
        رمز รหัส パスは""",
    LabelKind.TOKEN: """
        *token* *secret secrets secretkey apikey api_key api_keys access_key accesskey
        secret_key private_key privatekey privkey auth_key authkey master_key app_key
        encryption_key signing_key bearer authorization api_schlussel cle_api cle_d_api
        chave_da_api chave_de_api creds credential credentials jeton secreto segredo токен
        секрет 令牌 密钥 密鑰 秘钥 私钥 金鑰 トークン シークレット 秘密鍵 토큰 시크릿 टोकन
        توكن טוקן""",
    LabelKind.KEY: """
        *key keys api auth pat jwt sig signature salt pepper hmac totp dsn sas appid sessid
        phpsessid jsessionid sessionid session_cookie connect_sid *schlussel cle clef chave
        chiave sleutel nyckel nokkel avain klucz klic kulcs anahtar anahtari anahtarim kunci
        khoa ключ κλειδ מפתח مفتاح کلید कुंजी キー 키""",
    LabelKind.PIN: """
        pin pincode pinkod pinkode pinnummer puk otp totp cvv cvc 2fa mfa security_code
        verification_code one_time_code sms_code auth_code authenticator authentication_code
        login_code unlock_code access_code secret_code alarm_code safe_code safe_combination
        combination_to_the_safe combination_for_the_safe code_for_the_safe code_for_the_alarm
        geheimzahl bestatigungscode sicherheitscode code_secret code_confidentiel
        code_de_verification codigo_de_verificacion codigo_de_seguridad codigo_de_verificacao
        nip пин пін код_подтверждения 验证码 驗證碼 暗証番号 認証コード 인증번호 पिन
        الرقم_السري""",
    LabelKind.CODES: """
        recovery_code* backup_code* recovery_key backup_key scratch_code* emergency_code*
        2fa_codes mfa_codes license_key licence_key product_key activation_key activation_code
        serial_key setup_key app_password app_specific_password totp_secret 2fa_secret
        totp_seed secret_key wiederherstellungscode* lizenzschlussel codes_de_secours
        codes_de_recuperation code_de_recuperation codigos_de_recuperacion
        codigo_de_recuperacion codigos_de_respaldo codigos_de_recuperacao резервные_коды
        коды_восстановления 恢复码 备用码 リカバリーコード バックアップコード 복구_코드""",
    LabelKind.SEED_PHRASE: """
        seed_phrase seedphrase seed_words recovery_phrase recovery_words recovery_seed
        wallet_seed backup_phrase secret_phrase mnemonic wiederherstellungsphrase
        frase_semilla frase_de_recuperacion frase_de_recuperacao phrase_de_recuperation
        сид_фраз 助记词 助記詞 シードフレーズ 시드_문구""",
    LabelKind.WALLET: "seed wallet metamask ledger trezor words phrase",
    LabelKind.LOGIN: """
        login logins log_in logon logged_in logging_in sign_in signin ssh rdp vpn user admin
        root creds credential credentials username *auth wifi wi_fi wlan zugangsdaten
        credenciales credenciais identifiants логин 账号""",
    LabelKind.COOKIE: "cookie cookies",
    LabelKind.CARD: "card visa mastercard amex kreditkarte tarjeta cartao carte карт 卡号",
}

#: Words that stand between a label and its value: "is", "to" and "as" in each language.
LINKS = frozenset(
    """is was are be to as it's its it’s now still just being becomes reads remains use try
    with ist lautet war auf als es era sería por como est c'est c’est était é è e' para in
    naar är er til till on oli to jest na je az este adalah ialah yaitu jadi là thành ay ni
    hai это на теперь будет це είναι היא הוא هي هو است है : = - – — -> => → > :=""".split()
)
#: Words that may stand between the link and the value.
FILLERS = frozenset(
    """now still just actually simply literally currently probably maybe either like um uh
    jetzt ahora agora maintenant ora nu""".split()
)
#: Words that may follow a value without making it part of a longer phrase.
TRAILERS = frozenset("btw lol fyi but if in_case all no please pls thanks haha iirc and".split())
#: English words that hold a sentence together. No wallet's word list has them.
FUNCTION_WORDS = frozenset(
    """a an the and or but not for with of to in on at by from is are was were be been has had
    it its my your our their his her i we he she than too so as if would should could
    which""".split()
)
#: What is said of a password, or written in its place in code, and so is not the password.
PREDICATES = frozenset(
    """wrong right correct incorrect invalid valid weak strong long short safe unsafe secure
    insecure empty blank missing unknown lost gone old new same different good bad fine okay
    great easy hard simple complex unique random private public sensitive confidential
    important optional mandatory necessary here there somewhere below above again too set
    reset sent shown hidden forgotten stolen broken written known kept what where which that
    this these mine yours one something anything nothing everything enough better best
    stronger longer weaker default temporary current present absent ready done over out off
    stale similar identical plaintext cleartext text number numeric alphanumeric lowercase
    uppercase case-sensitive useless obsolete work change login continue proceed match access
    use unlock connect him her them you anyone everyone someone today tomorrow yesterday later
    soon please thanks ask see terrible awful crucial essential critical standard common fake
    real str string int bool boolean bytes any none null nil undefined true false yes varchar
    char object input value field prompt env vault auto hash bcrypt scrypt argon tbd todo n/a
    failed error pass fail skip success must falsch richtig korrekt abgelaufen sicher unsicher
    leer ungültig weg geändert vergessen neu incorrecta correcta segura débil incorreta
    correta fraca forte errada inválida obligatoria obrigatória faux expiré obligatoire
    sbagliata errata scaduta corretta fout verlopen onjuist fel feil forkert väärä väärin
    salah yanlış błędne""".split()
)
#: A quoted text that starts so is a message about the password.
MESSAGE_OPENINGS = frozenset(
    """must please enter invalid incorrect wrong required too at should cannot can't minimum
    this your confirm forgot choose type not see ask same""".split()
)
#: A value made only of these words stands for a secret and is not one.
PLACEHOLDER_WORDS = """
    your my our the a some new old example sample dummy fake test testing placeholder insert enter
    put replace change changeme changeit me it with here goes this redacted removed hidden masked
    secret super very secure strong password passwd passphrase pass pwd pw word token key api access
    auth client user username admin db database app jwt value string actual real valid invalid wrong
    hashed plain csrf main foo bar baz xxx todo not set""".split()
#: In a name such as PASSWORD_FILE or "token count", these say that the value describes the secret.
ATTRIBUTES = frozenset(
    """file path dir url uri endpoint id ids name names length len size count limit ttl
    timeout expiry expires expiration lifetime age type kind policy rules field label header
    prefix format pattern regex hash hashes hasher hashers hashing digest algorithm alg reset
    manager managers strength min max required enabled error message hint prompt ref arn
    version index usage address contract fingerprint env var command cmd stdin authentication
    encryption encoder validator validators input placeholder store provider mode method
    changed updated created number generator protection storage management policies""".split()
)
#: A value that follows one of these names something else, even beside a label.
OTHER_VALUES = frozenset(
    """commit sha hash checksum digest id uuid fingerprint address user username email ssid
    network host server branch ticket order version model""".split()
)
#: These make a key or a token one that is public, or that merely identifies something.
PUBLIC_QUALIFIERS = frozenset(
    """public pub publishable primary foreign unique sort partition cache idempotency row
    object routing dedup lookup host gpg pgp ssh site page next continuation pagination
    cancellation max min num total input output eos bos pad unk mon tur hot don hoc whis by
    com sur boarding last kee gpio""".split()
)

#: The beginnings of tokens, by the gitleaks rule set and the services' own conventions.
TOKEN_PREFIXES = tuple(
    """sk- sk_ sk. rk_ pk_live_ pk_test_ whsec_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat-
    gldt- glrt- glptt- glcbt- glft- glffct- glimt- gloas- glsoat- glagent- GR1348941 glc_
    glsa_ xox xapp- hf_ api_org_ gsk_ xai- pplx- tvly- nvapi- hch- r8_ csk- fw_ pcsk_ lsv2_
    npm_ pypi- rubygems_ CLOJARS_ dckr_pat_ dop_v1_ doo_v1_ dor_v1_ shpat_ shpca_ shppa_
    shpss_ lin_api_ ntn_ secret_ AIza ya29. 1//0 GOCSPX- SG. xkeysib- key- re_
    AGE-SECRET-KEY-1 ops_eyJ A3- ATATT3 ATBB p8e- LTAI dapi dp.pt. dp.st. dp.ct. dp.sa. dnkey-
    duffel_ dt0c01. EZAK EZTK EAA FLWSECK fo1_ fm1a_ fm1r_ fm2_ fio-u- eyJrIjoi ico- NRAK-
    NRII- NRJS- API- sha256~ pscale_ PMAK- pnu_ pul- rdme_ tk-us- sntrys_ sntryu_ shippo_ sgp_
    sq0atp- sq0csp- tfp_ hvs. hvb. hvr. AQVN sl. sbp_ sb_secret_ tskey- nfp_ figd_ phx_ pat-
    HRKU- AKCp cmVmdGtu bkua_ CFPAT- rnd_ syt_ xprv nsec1 AAAAAAAAAAAAAAAAAAAAA""".split()
)

_LOGIN = r"(?:-u|-U|--user|--proxy-user|-a|--auth)[ =]?[\"']?[^\s:\"']*:"
#: Programs, and a pattern for the options or arguments that stand right before a password. Options
#: that are named for what they take, such as --password, are found as labels instead.
COMMANDS = {
    "curl http https xh": _LOGIN + r"|-b [\"']?\w+=",
    "mysql mysqldump mysqladmin mysqlimport mysqlsh mariadb 7z 7za unrar rar": r"-h?p(?=\S)",
    "sshpass mongo mongosh mongodump mongorestore mongoexport cqlsh useradd usermod": r"-p ?",
    "docker podman helm az oc cf buildah skopeo nerdctl": r"login\b.{0,200}? -p[ =]",
    "sqlcmd bcp isql zip unzip mosquitto ipmitool": r"-P ?",
    "redis valkey keydb": r"(?:-a|AUTH|auth) ",
    "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami ldappasswd security": r"-w ?",
    "smbclient rpcclient smbget": r"(?:-U|--user)[ =]?[\"']?[^\s%]+%",
    "lftp": r"-u [^\s,]+,",
    "htpasswd": r"-\w*b\w* (?:-\w+ )*\S+ \S+ ",
    "keygen": r"-[NP] ",
    "openssl": r"(?:-k|-K) ",
    "snmpwalk snmpget": r"-[cAX] ",
    "sqlplus expdp impdp": r"\w+/",
    "xfreerdp": r"/p:",
    "rabbitmqctl": r"(?:add_user|change_password) \S+ ",
    "vault": r"(?:login|unseal) (?!-)",
    "net": r"(?:user \S+|use .{0,100}?/user:\S+) (?!/)",
    "wpa": r"(?<=passphrase )(?:\"[^\"]+\"|\S+) ",
    "networksetup": r"-setairportnetwork \S+ (?:\"[^\"]+\"|\S+) ",
    "securestring": r"(?:-String )?(?=[\"'])",
    "sudo": r"-S .{0,100}?<<< ?",
    "mc": r"alias set \S+ \S+ \S+ ",
}


class SecretLabel(NamedTuple):
    """A label in a text, widened to the whole name that it is part of, such as DB_PASS_2."""

    kind: LabelKind
    start: int
    end: int
    #: Where its value must have begun: at the end of its reach, or at the next label of its kind.
    limit: int
    #: Where a value of many words must have ended.
    stop: int


class LabelLink(IntEnum):
    """How firmly a value is tied to its label."""

    NONE = 0
    NEAR = 1  # some words away
    ADJACENT = 2  # "password hunter2"
    STATED = 3  # "the password for the router is hunter2"
    ASSIGNED = 4  # "password: hunter2", "--password hunter2"


class LabelValue(NamedTuple):
    """A word or a quotation that may be what a label announces."""

    text: str
    start: int
    quoted: bool

    @property
    def end(self) -> int:
        return self.start + len(self.text)


# What a value looks like


class ValueShape(IntEnum):
    """How much a value looks like a secret."""

    NONE = 0  # code, a placeholder, a path, or a term such as SHA-256
    WORD = 1
    NAME = 2  # words joined by case, hyphens or underscores
    NUMBER = 3
    MIXED = 4  # letters with digits or symbols
    RANDOM = 5


#: Stands for each character of a mask while the text is searched.
BLANK = "\ue000"
#: What points to a secret, or shows that one was left out.
REFERENCE = lazy_pattern(
    r"""\$(?: [{(] | [A-Z_][A-Z0-9_]*$ | [a-z_]+$ | env: | \d$          # shell variables
            | [a-z]+(?:[A-Z][a-z]{2,}){1,6}(?:64)?$ )
      | [<\[{(].*[>\]})]$ | [<\[{][A-Za-z_ -]+$ | \[["'] | ``           # brackets and fences
      | \{\{ | <% | \#\{ | %\w+%$ | %\(?\w*\)?s$ | [:@][a-z_]+$         # templates
      | --?[A-Za-z][A-Za-z-]*(?:=|$)                                    # the next option
      | !(?:vault|secret|Ref|Sub)\b | \w+:// | arn: | ENC\[             # kept elsewhere
      | \$(?:2[aby]|argon2) | (?:pbkdf2|scrypt)[:_]                     # hashes
      | (?:~|\.{1,2})?/[a-z_.][\w.-]*(?:/|$) | [A-Z]:\\ | .*\\\w+\\     # paths
      | [\w./-]+\.(?:py|[jt]sx?|json|ya?ml|txt|env|pem|key|md|html|com|org|net|io|conf|sh|pdf)$
      | [\w.+-]+@[\w-]+(?:\.[a-z]{2,})+$                                # mail addresses
      | .*(?:\*{3}|[xX]{4}|\.{3}|…|•{3}|_{4})                           # already hidden
      | .*(?:\$\{|\{[a-z_]+\}|<[a-z]+>|\\[_*])                          # markup within""",
    re.VERBOSE,
)
EXPRESSION = lazy_pattern(
    r"""[$@&*!]?[A-Za-z_]+\d{0,3}
        (?: (?:(?:\??\.|->|::)[A-Za-z_]\w*)*                            # a call or an index
            [(\[](?:$|f?["'`]|[)\]{$]|[\w.]+(?:$|[,=(\[]|[)\]]+$))
          | (?:(?:\??\.|->|::)[A-Za-z_]+(?:\d{1,2}[A-Za-z_]+)?)+!?$     # an attribute
          | <[A-Za-z]+> )                                               # a generic type""",
    re.VERBOSE,
)
#: Standards, versions, amounts and dates, which mix letters and digits as passwords do.
_TERM = lazy_pattern(
    r"""(?: (?:sha|md|aes|rsa|[hrep]s|utf|base|argon|pbkdf|oauth|wpa|tls|ssl|ipv|https?|ed|x|pkcs
              |fido|rfc|iso|cve|python|win(?:dows)?|ios|ubuntu|u?int|float|gpt|erc|bip|ec|auth
              |chacha|scram-sha|hmac-sha|covid|office|gpio|esp|node|php|v)
            [-_]?v?\d[\d._]{0,5}(?:id?|d|o|mb4|sum)?
          | \$?[\d.,]+[-+]?
            (?:[kmshdx]|st|nd|rd|th|[ap]m|ms|[kmg]b|[mg]hz|fa|factor|step|password
              |(?:bit|byte|char|character|digit|letter|word|sec|second|min|minute|hour|day|week
                 |month|year)s?)
          | \d\d?[-–]\d\d? | \$[\d.,]+ | \d+(?:\.\d+){1,3} | \d{4}-\d\d-\d\d\S* | \d\d?[:/]\d\d\S*
          | i18n | k8s | log4j
        )(?:[-/:][a-z0-9]+){0,3}$""",
    re.VERBOSE | re.IGNORECASE,
)
_PLACEHOLDER = lazy_pattern(
    rf"(?:(?:{'|'.join(PLACEHOLDER_WORDS)})[-_ .]?){{1,6}}$"
    r"|(?:[a-z]+_)+password(?:123)?$|(?:your|insert|replace|enter)[-_ ][a-z0-9_ -]+$|your[a-z]+$"
    r"|.*(?:[-_]here|example(?:key)?)$",
    re.IGNORECASE,
)
WORD_PIECE = lazy_pattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
ALPHANUMERIC_RUN = lazy_pattern(r"[A-Za-z0-9]{8,}")
HEXADECIMAL = lazy_pattern(r"(?:0x)?[0-9a-fA-F-]{16,}$")
_CONSONANTS = lazy_pattern(r"[b-df-hj-np-tv-xz]{6}|[B-DF-HJ-NP-TV-XZ]{7}")
#: These have symbols and digits too: Issue#12, ada@Host2, Windows11!, Task@2, table1$Column.
NUMBERED_NAME = lazy_pattern(
    r"(?i:issue|pr|bug|ticket|order|room|case)#|[a-z]+@[A-Za-z]+\d?$|(?:Windows|iPhone)\d+!$"
    r"|[A-Za-z]+@\d$|[a-z]+\d\$[A-Za-z]+$|.*%20"
)
_JOINED_WORDS = lazy_pattern(r"_*[^\W\d_]+(?:[-_/'’ .,:()–—]+[^\W\d_]+)*[_.,:)]*\??$")


def shape_of(value: str) -> ValueShape:
    """Classify a value by its characters alone."""
    value = value[:MAX_WORD]
    if BLANK in value or not any(map(str.isalnum, value)):
        return ValueShape.NONE
    if value.isdigit():
        return ValueShape.NUMBER
    if REFERENCE.match(value) or _TERM.match(value) or _PLACEHOLDER.match(value):
        return ValueShape.NONE
    if is_random(value):
        return ValueShape.RANDOM
    if _JOINED_WORDS.match(value):
        return (
            ValueShape.WORD
            if value.isalpha() and value[1:] == value[1:].lower()
            else ValueShape.NAME
        )
    # An exclamation mark may end the sentence as well as the password.
    return ValueShape.WORD if re.fullmatch(r"[a-z]+!+", value) else ValueShape.MIXED


def is_random(value: str) -> bool:
    """Tell generated text from words: it changes between cases and digits every few characters."""
    if len(value) < 16 or " " in value:
        return False
    if HEXADECIMAL.match(value):
        return not value.replace("-", "").isdigit()
    for run in ALPHANUMERIC_RUN.findall(value):
        pieces = WORD_PIECE.findall(run)
        in_words = sum(len(p) for p in pieces if len(p) > 3 and p.isalpha() and p[1].islower())
        if len(pieces) > 4 and (in_words < 0.55 * len(run) or len(run) < 2.8 * len(pieces)):
            return True
        if len(run) >= 16 and (_CONSONANTS.search(run) or sum(map(str.isdigit, pieces)) > 2):
            return True
    return False


def is_strong(value: str) -> bool:
    """Say whether a mixed value looks like a password even with nothing to link it to a label."""
    if len(value) < 6 or " " in value or re.search(r"""[=(\[{<>"`/,|]|\*\*|^[#@]\w+$""", value):
        return False
    if NUMBERED_NAME.match(value) or (len(value) < 7 and value.isalnum() and value.islower()):
        return False
    if not re.search(r"[^\W\d_]{2}|[a-z].*[A-Z]|[A-Z].*[a-z]", value):
        return False
    if re.search(r"[!@#$%^&*].|\d[!#$%*]", value):
        return bool(re.search(r"\d|[a-z].*[A-Z]|[A-Z].*[a-z]{3}", value))
    # Host names, tickets and versions (db-01, PROJ-123) set their numbers apart.
    return bool(re.search(r"[a-z]{3}\d\d|[a-z]{5}\d|\d[a-z]{2}|[a-z]\d+[A-Za-z]", value))


# Judging a value by its label and link

_DIGITS = lazy_pattern(
    r"(?:\d{3,10}(?:[ -]\d{3,4})?|\d\d?(?:[ -]\d\d?){2,7})(?![\w%-]|[.,:/]\d)", re.ASCII
)
_UNIT = lazy_pattern(
    r" (?:time|char|character|digit|iteration|round|user|people|day|hour|minute|second|ms|bit|byte)"
    r"s?\b"
)
_CLAUSE_END = lazy_pattern(r"""[ \t]*(?:$|[\r\n.,;!)("'`|<#&}–—]|- |[^\x00-\u1fff\ue000]|(\w+))""")
_PHRASE = lazy_pattern(r"[A-Za-z0-9]{1,14}(?:[ ][A-Za-z0-9]{1,14}){1,9}!?(?=[ \t]*(?:$|[\n.,;(]))")
_DESCRIBES = lazy_pattern(r"[a-z-]*(?:ed|ing|[ai]ble|ive|ous|less|ful|tion|ment|n't|'s)$")
_STATES = lazy_pattern(
    r"(?:\b(?:is|was|ist|lautet|es|est|é|è|är|er|adalah|là|это)|['’]s|[=是は]"
    r"|^ (?:\S+ ){0,3}\S+:|^['\"],|^\()"
    r"(?: (?:now|just|still|literally))?:?\s*$"
)
_CHANGES = lazy_pattern(r"(?i:changed|set|updated) (?:[\w']+ ){1,4}to [\"'“`]?$")
_ACCOUNT = lazy_pattern(
    r"(?i)(?:\b(?:user|username|login|ssid|network|wifi|email)(?:[:= ]| is )[*\s]{0,3}"
    r"(?!and|or|the|a |my|your)[\w.@-]+|@[\w.]+)[,;&/*>\s-]{1,9}$"
)
_PREPOSITION = lazy_pattern(r" (?:for|on|of|at|from|für|user)(?: the| my| our| this)? [`'\"]?$")
_ON_IS_A_VERB = lazy_pattern(r"(?i)[\w-]{0,30}(?:salasana|parool)")


def judge(text: str, label: SecretLabel, value: LabelValue, link: LabelLink) -> Span | None:
    """Return the span to mask if the value is a secret of the kind that its label announces."""
    if link is LabelLink.NONE:
        return None
    if label.kind is LabelKind.PIN:
        return _pin(text, label, value, link)
    takes_words = label.kind is LabelKind.PASSWORD or text[label.start : label.end].endswith(
        "_PASS"
    )
    if takes_words and (span := _several_words(text, label, value, link)):
        return span
    if len(value.text) < 3 or (not value.quoted and EXPRESSION.match(value.text)):
        return None
    if label.kind in (LabelKind.PASSWORD, LabelKind.PASS):
        return _password(text, label, value, link)
    return (value.start, value.end) if _is_token(text, label, value, link) else None


def _names_another(text: str, label: SecretLabel, value: LabelValue) -> bool:
    """Say whether the words just before a value call it something else, such as a commit."""
    start = max(value.start - 20, label.end if label.end <= value.start else 0)
    before = WORD_PIECE.findall(text[start : value.start].lower())
    return not OTHER_VALUES.isdisjoint([w for w in before if w not in LINKS][-1:])


def _pin(text: str, label: SecretLabel, value: LabelValue, link: LabelLink) -> Span | None:
    digits = _DIGITS.match(text, value.start)
    if not digits or link is LabelLink.NEAR or _UNIT.match(text, digits.end()):
        return None
    may_be_short = text[label.start : label.end].lower().endswith(("cvv", "cvc", "code"))
    is_year = not _is_stated(text, label, value, link) and re.fullmatch(r"(?:19|20)\d\d", digits[0])
    is_verb = text.startswith((" the ", " it ", " this ", " that ", " them "), label.end)
    if is_year or is_verb or (len(digits[0]) < 4 and not may_be_short):
        return None
    return digits.span()


def _is_token(text: str, label: SecretLabel, value: LabelValue, link: LabelLink) -> bool:
    if " " in value.text:  # Generators such as WordPress's use every printable character.
        return link > LabelLink.ADJACENT and len(set(value.text) & set("!#$%&*+<>@^|~")) > 3
    if len(value.text) < 8 or not (shape := shape_of(value.text)):
        return False
    name = text[label.start : label.end]
    if shape is ValueShape.RANDOM:
        is_setting = link is LabelLink.NEAR and "=" in value.text.rstrip("=")
        # A field such as "key" or "item_key" with a hash or a UUID in it is an identifier.
        is_id = (
            HEXADECIMAL.match(value.text)
            and (name == "key" or "-" in value.text)
            and name.islower()
        )
        is_field = link is LabelLink.ASSIGNED and ":" in text[label.end : value.start]
        in_sentence = text[max(label.start - 2, 0) : label.start].strip().isalpha()
        if label.kind is LabelKind.KEY and is_id and is_field and not in_sentence:
            return False
        return not is_setting and not _names_another(text, label, value)
    if link is LabelLink.NEAR:
        return False
    is_stated = link > LabelLink.ADJACENT
    if label.kind is not LabelKind.TOKEN and not (name.isupper() and "_" in name):
        is_generated = value.text.isalnum() and len(WORD_PIECE.findall(value.text)) >= 6
        return is_stated and (is_generated or _has_symbol_and_digit(value.text))
    if shape is ValueShape.NUMBER:
        return is_stated and len(value.text) >= 12
    # People choose what they call a secret, as they do a password, so it may be made of words.
    is_chosen = link is LabelLink.ASSIGNED and (
        value.quoted or name.isupper() or len(value.text) > 15
    )
    is_chosen &= name.lower().endswith(("secret", "secret_key")) and not value.text.isupper()
    if shape is ValueShape.MIXED:
        digits = sum(map(str.isdigit, value.text))
        has_digits = digits >= (1 if value.text.isupper() else 4) and not {*":_"} & {*value.text}
        return is_chosen or is_strong(value.text) or (is_stated and has_digits)
    return is_chosen and value.text.lower() not in PREDICATES


def _password(text: str, label: SecretLabel, value: LabelValue, link: LabelLink) -> Span | None:
    shape, span = shape_of(value.text), (value.start, value.end)
    name = text[label.start : label.end].lower()
    # "pass" alone is mostly the verb, but DB_PASS is a password.
    is_sure = label.kind is LabelKind.PASSWORD or (
        link is LabelLink.ASSIGNED and (len(name) > 5 or _follows_account(text, label))
    )
    if shape >= ValueShape.MIXED and " " not in value.text:
        if link < LabelLink.ASSIGNED and _is_account(text, label, value):
            return None
        if link is LabelLink.NEAR:
            stands_out = is_strong(value.text) and (is_sure or _has_three_classes(value.text))
            return span if stands_out and not _names_another(text, label, value) else None
        is_plausible = len(value.text) > 4 and (
            link > LabelLink.ADJACENT or "=" not in value.text[:-2]
        )
        is_sure |= len(value.text) >= 8 and _is_stated(text, label, value, link)
        return span if (is_sure and is_plausible) or is_strong(value.text) else None
    if link is LabelLink.NEAR:
        is_last = text[value.end : value.end + 1] in ".\n" and value.start - label.end < 40
        is_number = shape is ValueShape.NUMBER and len(value.text) >= 6
        found = is_sure and is_number and is_last and not _names_another(text, label, value)
        return span if found else None
    if shape is ValueShape.NUMBER:
        digits = _DIGITS.match(text, value.start)
        end = max(value.end, digits.end() if digits else 0)
        is_long = end - value.start >= (4 if is_sure else 6)
        return (value.start, end) if is_long and not _UNIT.match(text, end) else None
    if not is_sure:
        return None
    return span if shape and _is_password_of_words(text, label, value, link) else None


def _is_stated(text: str, label: SecretLabel, value: LabelValue, link: LabelLink) -> bool:
    """Say whether the link says that the value is the password, as "to" and "with" seldom do."""
    if link is not LabelLink.STATED:
        return link is LabelLink.ASSIGNED
    gap = text[label.end : value.start].rstrip("\"'`“„«「*")
    return bool(_STATES.search(gap) or _CHANGES.search(text, max(label.start - 30, 0), value.start))


def _has_symbol_and_digit(value: str) -> bool:
    return is_strong(value) and bool(re.search(r"[!@#$%&*]", value) and re.search(r"\d", value))


def _has_three_classes(value: str) -> bool:
    return all(re.search(each, value) for each in ("[a-z]{3}", "[A-Z!@#$%&*]", "[0-9]"))


def _is_password_of_words(
    text: str, label: SecretLabel, value: LabelValue, link: LabelLink
) -> bool:
    """Tell "the password is sunflower" from "the password is required"."""
    name, gap = text[label.start : label.end].lower(), text[label.end : value.start]
    parts = value.text.lower().rstrip("!").split() or [""]
    follows_in_quotes = value.quoted and gap in (" '", ' "', " “")
    is_linked = follows_in_quotes or _is_stated(text, label, value, link)
    if len(parts) > 1:
        is_message = "password" in parts or name in parts or parts[0] in MESSAGE_OPENINGS
        return value.quoted and is_linked and not is_message
    if parts[0] in PREDICATES or parts[0] in FUNCTION_WORDS or len(parts[0]) < 4:
        return False
    pieces = [piece.lower() for piece in WORD_PIECE.findall(value.text)]
    is_identifier = ATTRIBUTES.intersection(pieces) or {"password", "pass", "pwd"} & {*pieces}
    if is_identifier or ("_" in value.text and (value.text.isupper() or value.text[0] == "_")):
        return False
    if value.quoted:
        return is_linked or (link is LabelLink.STATED and gap[-1] in "'\"“" and len(gap) < 30)
    if len(pieces) > 2 and pieces[1] not in FUNCTION_WORDS and "/" not in value.text:
        return link > LabelLink.ADJACENT or gap == " "
    if link is LabelLink.ASSIGNED and ("=" in gap or name[0] == "-"):
        return True
    after = _CLAUSE_END.match(text, value.end)
    ends_clause = after and (not after[1] or after[1].lower() in TRAILERS)
    is_bracketed = gap == " (" and value.text.islower() and text.startswith(") ", value.end)
    # "User ada, password sunflower" and "my password (sunflower)" need no link word.
    is_linked |= is_bracketed or (gap == " " and _follows_account(text, label))
    describes = _DESCRIBES.match(parts[0]) and value.text[1:].islower()
    return bool(ends_clause and is_linked and not describes)


def _follows_account(text: str, label: SecretLabel) -> bool:
    return bool(_ACCOUNT.search(text, max(label.start - 60, 0), label.start))


def _is_account(text: str, label: SecretLabel, value: LabelValue) -> bool:
    """Tell the account from the password in "the password for admin42 is …"."""
    before = _PREPOSITION.search(text, max(value.start - 12, 0), value.start)
    if not before:
        return False
    if before[0] == " from ":  # "changed it from … to …"
        return not text.startswith(" to ", value.end)
    # In Finnish and Estonian, "on" means "is".
    return not (before[0] == " on " and _ON_IS_A_VERB.match(text, label.start))


def _several_words(
    text: str, label: SecretLabel, value: LabelValue, link: LabelLink
) -> Span | None:
    """Find a password that has spaces and no quotation marks, telling it from a clause."""
    if value.quoted or not _is_stated(text, label, value, link):
        return None
    if not (phrase := _PHRASE.match(text, value.start)):
        return None
    parts = phrase[0].lower().split()
    is_expected = "phrase" in text[label.start : label.end].lower()
    judged = parts[:1] if is_expected else parts
    describes = _DESCRIBES.match(parts[0]) and not (phrase[0].istitle() and len(parts[0]) < 7)
    is_clause = describes or not FUNCTION_WORDS.isdisjoint(judged)
    if is_clause or PREDICATES.intersection(judged) - {"correct"}:
        return None
    if parts[0] in MESSAGE_OPENINGS or _UNIT.search(phrase[0]):
        return None
    if not parts[0].isalpha():
        return phrase.span() if all(map(str.isdigit, parts)) and len(parts) > 2 else None
    is_long = len(parts) >= (3 if is_expected else 4) and phrase[0][1:].islower()
    is_marked = parts[-1].rstrip("!")[-1].isdigit() or (len(parts) > 2 and phrase[0].istitle())
    return phrase.span() if is_long or is_marked else None
