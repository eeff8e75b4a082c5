"""Light stemmers. They need only map a word's forms to one key, not to a real word.

Languages without one here are served at query time, by matching words that begin alike.
"""

import re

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
_VOWEL = re.compile("[aeiouy]")
_SYLLABLE = re.compile("[aeiouy]+[^aeiouy]")
_SHORT = re.compile("[^aeiou]*[aeiouy][^aeiouwxy]")
_DERIVED = re.compile(
    "(?:i[sz]ation|ational|fulness|iveness|ation|ement|ment|ness|ful|ively|ive|ally|ly|al"
    "|i[sz]e|ate|ance|ence|ity|ous|(?<=[st])ion)$"
)
_CYRILLIC_ENDING = re.compile(
    "(?<=...)(?:иями|ями|ами|ого|его|ому|ему|ыми|ими|ешь|ете|ишь|ите|ться|тся|ов|ев|еи|ои|ии|ыи"
    "|ая|яя|ое|ее|ую|юю|ые|ие|ых|их|ым|им|ом|ем|ам|ям|ах|ях|ою|ею|ью|ия|ию|ів|[аяие]л[аои]|[аяие]ть"
    "|[аеиоуыьюяії])$"
)
_ARABIC_AFFIX = re.compile("^(?:[وبكف]?ال|لل)(?=..)|(?<=...)(?:ات|ون|ين|ها|تي|ة|ه|ي)$")


def stem(word: str) -> str:
    """The key of a folded word."""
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
    word = _without_tense(_singular(word))
    ending = _DERIVED.search(word)
    if ending and len(_SYLLABLE.findall(word, 0, ending.start())) > 1 and ending.start() > 4:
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
