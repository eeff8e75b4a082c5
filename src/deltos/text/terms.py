"""Turning text in any script into the stemmed terms that the index holds and queries ask for.

Languages without a stemmer here are served at query time, by matching words that begin alike.

Stop words are listed in folded form. Only the English ones stay out of the index. The others are
left out of a query that seems to be in their language, since German "war" or French "son" mean
something elsewhere.
"""

import re
from functools import cache
from itertools import chain, pairwise

from .folding import fold
from .patterns import lazy_pattern

_IRREGULAR = {
    form: forms[0]
    for entry in """
        become,became begin,began,begun break,broke,broken bring,brought build,built buy,bought
        catch,caught child,children choose,chose,chosen come,came draw,drew,drawn
        drink,drank,drunk drive,drove,driven eat,ate,eaten fall,fell,fallen feed,fed feel,felt
        fight,fought find,found fly,flew,flown foot,feet forget,forgot,forgotten give,gave,given
        go,went,gone,goes,going grow,grew,grown hang,hung hear,heard hide,hid,hidden hold,held
        keep,kept knife,knives know,knew,known lead,led learn,learnt lend,lent lose,lost
        make,made man,men mean,meant meet,met mouse,mice pay,paid person,people ride,rode,ridden
        run,ran say,said see,saw,seen sell,sold send,sent shelf,shelves shoot,shot sing,sang,sung
        sit,sat sleep,slept speak,spoke,spoken spend,spent stand,stood steal,stole,stolen
        swim,swam,swum take,took,taken teach,taught tell,told think,thought throw,threw,thrown
        tooth,teeth understand,understood use,used,using wake,woke,woken wear,wore,worn wife,wives
        win,won woman,women write,wrote,written die,died,dying favorite,favourite,fave,fav
        color,colour,colours gray,grey mother,mom,mum,moms father,dad,dads
    """.split()
    for forms in [entry.split(",")]
    for form in forms[1:]
}
_INVARIANT = frozenset({"news", "evening", "morning", "series", "species", "lens", "during"})
_VOWEL = lazy_pattern("[aeiouy]")
_SYLLABLE = lazy_pattern("[aeiouy]+[^aeiouy]")
_SHORT = lazy_pattern("[^aeiou]*[aeiouy][^aeiouwxy]")
_DERIVED = lazy_pattern(
    "(?:i[sz]ation|ational|fulness|iveness|ation|ement|ment|ness|ful|ively|ive|ally|ly|al"
    "|i[sz]e|ate|ance|ence|ity|ous|(?<=[st])ion)$"
)
_CYRILLIC_ENDING = lazy_pattern(
    "(?<=...)(?:иями|ями|ами|ого|его|ому|ему|ыми|ими|ешь|ете|ишь|ите|ться|тся|ов|ев|еи|ои|ии|ыи"
    "|ая|яя|ое|ее|ую|юю|ые|ие|ых|их|ым|им|ом|ем|ам|ям|ах|ях|ою|ею|ью|ия|ию|ів|[аяие]л[аои]|[аяие]ть"
    "|[аеиоуыьюяії])$"
)
_ARABIC_AFFIX = lazy_pattern("^(?:[وبكف]?ال|لل)(?=..)|(?<=...)(?:ات|ون|ين|ها|تي|ة|ه|ي)$")


def stem(word: str) -> str:
    """Return the stem under which a folded word is indexed."""
    if word.isascii():
        return _english(_IRREGULAR.get(word, word)) if word.isalpha() else word
    if "\u0400" <= word[0] <= "\u04ff":
        return _CYRILLIC_ENDING.sub("", word)
    if "\u0600" <= word[0] <= "\u06ff":
        return _ARABIC_AFFIX.sub("", word)
    return word


def _english(word: str) -> str:
    if len(word) < 3 or word in _INVARIANT:
        return word
    if word[-1] in "sdg":
        word = _without_tense(_singular(word))
    if not word.endswith(("e", "y", "l", "ion", "ent", "s")):  # No rule below would apply.
        return word
    ending = _DERIVED.search(word)
    if ending and ending.start() > 4 and len(_SYLLABLE.findall(word, 0, ending.start())) > 1:
        word = word[: ending.start()]
    if word.endswith("e") and len(word) > 3 and not _SHORT.fullmatch(word[:-1]):
        word = word[:-1]
    if word.endswith("y") and len(word) > 2 and word[-2] not in "aeiou":
        return word[:-1] + "i"
    return word[:-1] if word.endswith("ll") and len(word) > 5 else word


def _singular(word: str) -> str:
    if word.endswith("ies") and len(word) > 4:
        return word[:-2]
    if word.endswith("s") and not word.endswith(("ss", "us", "is")) and len(word) > 3:
        return word[:-1]
    return word


def _without_tense(word: str) -> str:
    if word.endswith("eed"):
        return word
    base = word.removesuffix("ing") if word.endswith("ing") else word.removesuffix("ed")
    if base == word or len(base) < 3 or not _VOWEL.search(base):
        return word
    if base[-1] == base[-2] and base[-1] not in "lszaeiouf" and len(base) > 3:
        return base[:-1]
    return base + "e" if _SHORT.fullmatch(base) or base.endswith(("at", "iz")) else base


MAX_TERM_CHARS = 64

_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_KANA = "\u3041-\u309f"
_KATAKANA = "\u30a1-\u30fa\u30fc"
_HANGUL = "\uac00-\ud7a3"
_THAI_LIKE = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3"
_UNSPACED = _HAN + _KANA + _KATAKANA + _HANGUL + _THAI_LIKE

# \w leaves out the vowel signs of Indic scripts, which belong to their word.
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"
_SPACED_WORD = r"#?{0}+(?:['./:@_-]{0}+)*(?:\+\+|#)?"
_ASCII_WORD = lazy_pattern(_SPACED_WORD.format("[a-z0-9]"))
_LOOSE_JOINER = re.compile(rb"['./:@_-](?:(?![a-z0-9])|(?<![a-z0-9].))")
_IN_WORDS = bytes(c if chr(c).isalnum() or chr(c) in "'./:@_-" else 32 for c in range(256))
_JOINERS = lazy_pattern(r"['./:@_#+-]+")
_CONTRACTION = lazy_pattern(r"'(?:s|m|d|re|ve|ll)$")
_TRIGRAM_SLICES = [slice(start, start + 3) for start in range(32)]
_CLUSTER = lazy_pattern(r"\w\W*")
_KOREAN_PARTICLE = lazy_pattern(
    "(?<=.)(?:에서는|에서|에게|한테|으로|부터|까지|입니다|이에요|예요|이야|이랑|에는|[은는이가을를의에도로와과만랑])$"
)


def words(text: str) -> list[str]:
    """Return the folded words of `text`. A run of a script without spaces counts as one."""
    folded = fold(text)
    if not folded.isascii():
        return [
            word
            for line in folded.split("\n")
            for word in (_ascii_words(line) if line.isascii() else _any_word().findall(line))
        ]
    return _ascii_words(folded)


def _ascii_words(folded: str) -> list[str]:
    if "#" in folded or "++" in folded:
        return _ASCII_WORD.findall(folded)
    # Blanking what lies between the words finds the same ones in half the time.
    return _LOOSE_JOINER.sub(b" ", folded.encode()).translate(_IN_WORDS).decode().split()


@cache  # slow to compile, and many processes never need it
def _any_word() -> re.Pattern[str]:
    runs = (f"[{script}]+" for script in (_HAN, _KANA, _KATAKANA, _HANGUL, _THAI_LIKE))
    return re.compile("|".join((*runs, _SPACED_WORD.format(_LETTER))))


def terms(text: str) -> list[str]:
    """Return every term of `text`, in order and with repeats."""
    return terms_of_each(words(text))


def terms_of_each(found: list[str]) -> list[str]:
    """Return the terms of several `words`, in order and with repeats."""
    return list(chain.from_iterable(map(_TERMS.__getitem__, found)))


def terms_of(word: str) -> tuple[str, ...]:
    """Return the terms under which one of `words` is indexed."""
    return _TERMS[word]


def is_unspaced(word: str) -> bool:
    # Thai is the first of these scripts, and the pattern is slow to compile.
    return word >= _THAI_LIKE[0] and re.match(f"[{_UNSPACED}]", word) is not None


def pairs(run: str) -> tuple[str, ...]:
    """Return overlapping pairs of characters, which stand for words in unspaced scripts."""
    if "\uac00" <= run[0] <= "\ud7a3":
        run = _KOREAN_PARTICLE.sub("", run)
    units = _CLUSTER.findall(run) or [run]
    if len(units) == 1:
        return (units[0][:MAX_TERM_CHARS],)
    return tuple((a + b)[:MAX_TERM_CHARS] for a, b in pairwise(units))


def trigrams(term: str) -> list[str]:
    """Return a word's runs of three letters, with `_` for its two ends.

    A term that is short, or no plain word, has none.
    """
    if not 4 <= len(term) <= len(_TRIGRAM_SLICES) or not term.isalpha():
        return []
    return list(map(f"_{term}_".__getitem__, _TRIGRAM_SLICES[: len(term)]))


def _terms(word: str) -> tuple[str, ...]:
    if word.isascii() and word.isalnum():
        return () if word in ENGLISH else (stem(word[:MAX_TERM_CHARS]),)
    if is_unspaced(word):
        # A single Han character is often a whole word.
        return (
            (*pairs(word), *word) if len(word) > 1 and re.match(f"[{_HAN}]", word) else pairs(word)
        )
    if word in ENGLISH:
        return ()
    word = _CONTRACTION.sub("", word)
    parts = _JOINERS.split(word)
    stems = tuple(stem(part[:MAX_TERM_CHARS]) for part in parts if part and part not in ENGLISH)
    if len(parts) == 1 or "'" in word or len(word) > MAX_TERM_CHARS:
        return stems
    if word.endswith(("+", "#")) and len(parts) == 2:
        return (word,)  # C++ is not C
    # An identifier such as kiln-07 or lib/oven.py is found whole and by its parts.
    return (word, *stems)


class _TermCache(dict[str, tuple[str, ...]]):
    """The terms of the words seen lately. It starts afresh when full, so a hit is one lookup."""

    def __missing__(self, word: str) -> tuple[str, ...]:
        found = _terms(word)
        if len(word) <= MAX_TERM_CHARS:
            if len(self) >= _CACHED_WORDS:
                self.clear()
            self[word] = found
        return found


_CACHED_WORDS = 65_000
_TERMS = _TermCache()


def word_set(text: str) -> frozenset[str]:
    return frozenset(fold(text).split())


ENGLISH = word_set("""
    a about above after again all also am an and any are aren't as at be because been before
    being below between both but by can can't cannot could couldn't did didn't do does doesn't
    doing don't down during each few for from further had hadn't has hasn't have haven't having
    he her here hers herself him himself his how i if in into is isn't it its itself just me
    more most my myself no nor not of off on once only or other our ours ourselves out over own
    same she should shouldn't so some such than that the their theirs them themselves then there
    these they this those through to too under until up very was wasn't we were weren't what
    when where which while who whom whose why will with won't would wouldn't you your yours
    yourself yourselves s t im ive dont
""")

#: How a prompt is put, as opposed to what it is about. Indexed, but weak evidence of a topic.
FILLER = word_set("""
    hi hey hello bye goodbye thanks thank thx ok okay yes yeah yep nope please sure cool great
    nice good fine well oh wow lol haha really actually anyway maybe still ever yet now already
    tell told say said know remember remind recall mention mentioned think wonder wondering
    let get got go going continue like want need help give kind kinds type types sort thing things
    something anything many much long often one way btw fyi note noted earlier previous previously
    conversation chat talk talked talking discuss discussed discussing might
    must shall may usually currently recently recent
    suggest suggestion suggestions recommend recommendation recommendations tip tips advice ideas
    total different ago past since likely describe according soon upcoming lately bit
""")

#: In a question about a time or an amount, these only say how to count.
MEASURES = word_set("""
    number amount times day days week weeks month months year years hours minutes passed take
    took spend spent last first
""")

_OTHERS = {
    "de": """
        der die das den dem des ein eine einen einem einer und oder ist sind war waren hat habe
        haben ich du er sie es wir mein meine meinen meinem meiner mir mich wo wann was wer wie
        warum welche welcher welches in im an am auf aus bei mit nach von vom zu zum zur für
        nicht auch noch wird werden dass danke bitte hallo
    """,
    "fr": """
        le la les l un une des du de d et ou est sont était ai a as avons je j tu il elle nous
        vous mon ma mes ton ta son sa ses où quand que qu quel quelle quels qui quoi comment
        pourquoi dans en au aux sur pour avec ce c cette se ne pas merci bonjour
    """,
    "es": """
        el la los las un una y o es son está están era fue he ha yo tú mi mis su sus dónde
        cuándo qué quién cuál cómo por para con de del en al a se me lo no gracias hola
    """,
    "pt": """
        o a os as um uma e ou é são está estão foi eu meu minha meus minhas seu sua onde quando
        que quem qual como por para com de do da dos das em no na não obrigado obrigada olá
    """,
    "it": """
        il lo la i gli le l un una e o è sono era ho ha io mio mia miei dove dov quando che chi
        cosa quale qual come perché per con di del della in nel nella a al da non si grazie ciao
    """,
    "nl": """
        de het een en of is zijn was heb heeft ik je mijn waar wanneer wat wie hoe welke waarom
        in op aan met van voor naar niet dat die bedankt
    """,
    "sv": """
        en ett och eller är var har jag du min mitt mina när vad vem hur vilken varför i på med
        av för till inte det den som hvor er jeg og hvad hva ikke
    """,
    "pl": """
        i a w we z ze na do o od po się jest są był była było mam ma ja mój moja moje moją mojej
        mojego gdzie kiedy co kto jak jaki jaka jakie który która dlaczego czy nie to że
        dziękuję
    """,
    "cs": """
        a v ve s se z na do o je jsou byl byla jsem mám já můj moje kde kdy co kdo jak jaký jaká
        který proč ne to že děkuji sam gdje što kada
    """,
    "tr": """
        ve veya bir bu şu ben benim sen ne nerede nereye nerde neydi nedir zaman kim nasıl neden
        hangi kaç mi mı mu mü için ile da de var yok teşekkürler merhaba
    """,
    "fi": """
        ja tai on ovat oli olen minä minun missä milloin mikä mitä kuka miten miksi ei se että
    """,
    "id": """
        dan atau yang di ke dari saya aku apa mana kapan siapa bagaimana ini itu adalah tidak
    """,
    "vi": """
        và là của tôi ở đâu khi nào gì ai có không này đó những một
    """,
    "ru": """
        и а но или в во на с со к у о об из от до по за для я ты он она мы вы они мой моя моё
        мои мою моего моей меня мне где когда что кто как какой какая какое какие какого почему
        куда сколько ли не это был была было были есть спасибо привет де коли що хто як мій і це
    """,
    "el": """
        ο η το οι τα του της τον την και ή είναι ήταν μου πού πότε τι ποιος πώς σε στο στη με
        για
    """,
    "ar": """
        في من على إلى عن أين متى ما ماذا كيف هل هو هي أنا هذا هذه و لا
    """,
    "he": """
        של את על עם איפה מתי מה מי איך אני שלי זה לא הוא היא
    """,
    "hi": """
        है हैं था थी का की के को में से पर और मेरा मेरी मेरे मैं कहाँ कहां कब क्या कौन कैसे नहीं
    """,
}
OTHER_LANGUAGES = {language: word_set(words) for language, words in _OTHERS.items()}

#: The same for scripts without spaces, where they are cut out of a query's runs.
UNSPACED = """
    为什么 什么时候 在哪里 在哪儿 是什么 怎么样 什麼 什么 哪里 哪裡 哪儿 哪个 怎么 多少
    我们 你们 请问 告诉 记得 谢谢 你好 一下 可以 我 你 的 了 吗 嗎 呢 吧 是 在 和 谁
    私 僕 何 ありがとう こんにちは ください でしょう ですか ますか ました でした どこ いつ
    だれ なに です ます 어디에 어디서 어디 언제 무엇 뭐야 뭐예요 누구 어떻게 있어요 있나요
    있습니까 있어 있지 입니까 인가요 감사합니다 안녕하세요 ที่ไหน เมื่อไหร่
    เมื่อไร อย่างไร อะไร ของฉัน ของผม ขอบคุณ สวัสดี
    อยู่ ไหน ฉัน ครับ ค่ะ ไหม คือ ของ ที่
""".split()

NEGATIONS = word_set("""
    no not never nor cannot can't don't doesn't didn't isn't aren't wasn't weren't won't hasn't
    haven't without nicht kein keine nie pas jamais nunca não non niet inte не нет değil
""")
