"""Recognising a message that only greets, thanks, agrees or says to go on, in many languages."""

import re

from .patterns import lazy_pattern
from .terms import is_unspaced, word_set, words

_LONGEST, _LONGEST_PHRASE = 80, 4
#: A message needs one of these. A hyphen joins the words of a phrase.
_PLEASANTRIES = word_set("""
    hi hey heya hiya hello howdy yo sup morning evening afternoon night goodnight gm gn bye goodbye
    later see-you see-ya take-care cheers thanks thank thx ty ta tysm appreciated appreciate ok okay
    okey k kk alright aight yes yeah yep yup ya no nope nah sure cool great nice good fine perfect
    awesome excellent brilliant lovely sweet neat wonderful amazing right exactly correct agreed
    understood got-it gotcha noted i-see sense lol haha ha hm wow oh ah oops sorry please pls
    continue proceed go-ahead go-on go-for-it carry-on keep-going do-it do-that retry try-again
    once-more done next stop wait never-mind nevermind nvm no-problem no-worries will-do lgtm
    that-works that-worked that-helps that-helped how-are-you how's-it-going what's-up whats-up
    are-you-there welcome have-a-good-day have-a-nice-day
    hallo moin servus morgen guten-tag abend nacht tschüss danke dank bitte ja nein genau klar gut
    super prima passt weiter mach-das nochmal verstanden ordnung wie-geht's wie-geht-es-dir
    bonjour bonsoir salut coucou nuit bonne-journée revoir merci oui non d'accord parfait génial
    vas-y allez-y ça-va ça-marche compris réessaie bien
    hola buenos-días buenas-tardes buenas-noches buenas adiós hasta-luego gracias sí vale claro
    perfecto genial bueno dale listo adelante sigue continúa entendido de-acuerdo qué-tal
    cómo-estás olá oi bom-dia boa-tarde boa-noite tchau obrigado obrigada valeu sim não beleza certo
    ótimo perfeito entendi pode-seguir ciao buongiorno buonasera buonanotte grazie bene perfetto
    avanti capito hoi goedemorgen goedenavond doei bedankt dankjewel nee goed ga-door
    hej god-morgon god-morgen tack tak takk bra fortsätt hei moi huomenta kiitos joo kyllä selvä
    cześć dzień-dobry dobranoc dziękuję dzięki dobrze dobra dalej jasne ahoj dobrý-den děkuji díky
    merhaba selam günaydın teşekkürler teşekkür-ederim sağol tamam evet hayır devam
    halo selamat-pagi selamat-malam terima-kasih makasih oke baik lanjut xin-chào chào cảm-ơn vâng
    szia köszönöm köszi bună mulțumesc mersi hvala bok
    привет здравствуйте доброе-утро добрый-день добрый-вечер спокойной-ночи пока спасибо благодарю
    да нет ок окей ладно хорошо отлично понятно понял поняла ясно давай продолжай дальше ещё-раз
    как-дела привіт дякую добре доброго-ранку γεια καλημέρα καλησπέρα ευχαριστώ ναι εντάξει
    مرحبا أهلا السلام-عليكم صباح-الخير مساء-الخير شكرا نعم حسنا تمام سلام ممنون مرسی باشه
    שלום היי בוקר-טוב תודה כן בסדר नमस्ते सुप्रभात धन्यवाद शुक्रिया हाँ ठीक अच्छा
""")
#: These may stand beside one.
_PADDING = word_set("""
    a an the it it's its that that's thats this is was so very much lot lots many all and then now
    just really you u me to for too again there looks sounds makes let's lets well man mate dude
    friend buddy hermes everyone guten gute vielen schön sehr alles das ist dir dann in und mach
    beaucoup bonne très c'est au muchas muy por favor y está mil muito tudo tá bem mille va tante
    wel je heel så mycket mange paljon hyvää bardzo moc çok et banyak bạn nhiều большое очень всё
    ну тебе дуже πολύ جزيلا רבה बहुत है
""")
_UNSPACED_WORDS = word_set("""
    你好 您好 嗨 早上好 早安 早 下午好 晚上好 晚安 再见 拜拜 谢谢 謝謝 多谢 感谢 非常
    辛苦 好 行 可以 是 对 嗯 哦 哈 收到 明白 知道 没问题 继续 繼續 再试一次 请 太 棒 很
    不错 的 了 吧 啊 呀 啦 你 您 おはよう こんにちは こんばんは おやすみ なさい さようなら
    またね ありがとう ございます ございました どうも はい うん いいえ 了解 承知 しました
    わかりました わかった 分かりました なるほど いいね オッケー 続けて お願いします ください
    よろしく お疲れ様 です ね 안녕하세요 안녕 좋은 아침 감사합니다 고마워 네 응 좋아
    알겠습니다 알겠어 계속 해줘 요 สวัสดี ขอบคุณ โอเค มาก ครับ ค่ะ
""")
_UNSPACED = "|".join(sorted(_UNSPACED_WORDS, key=len, reverse=True))
_STRETCHED = lazy_pattern(r"(\w{1,2}?)\1{2,}")


def is_small_talk(text: str) -> bool:
    """Say whether `text` names no subject. An emoji alone names none."""
    if not text or len(text) > _LONGEST:
        return False
    found = words(text)
    spaced = [_STRETCHED.sub(r"\1", word) for word in found if not is_unspaced(word)]
    left = _without_pleasantries(spaced)
    if left and (left == spaced or not _PADDING.issuperset(left)):
        return False
    runs = "".join(filter(is_unspaced, found))
    return not (runs and re.sub(_UNSPACED, "", runs))


def _without_pleasantries(found: list[str]) -> list[str]:
    left, start = [], 0
    while start < len(found):
        ends = range(min(len(found), start + _LONGEST_PHRASE), start, -1)
        end = next((end for end in ends if "-".join(found[start:end]) in _PLEASANTRIES), None)
        if end is None:
            left.append(found[start])
        start = end or start + 1
    return left
