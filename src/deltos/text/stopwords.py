"""Words that carry no topic, in folded form.

Only the English ones stay out of the index. The others are left out of a query that seems
to be in their language, since German "war" or French "son" mean something elsewhere.
"""

from .folding import fold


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
