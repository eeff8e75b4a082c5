"""The table of how each language names days. `dates` reads it; a new language is a new entry.

Words are in lower case and without accents. Spaces separate them, `_` is a space within one, and
commas separate the meanings of a numbered list. A phrase is a regular expression in which
`{month}`, `{weekday}`, `{near}`, `{unit}`, `{step}`, `{number}` and `{season}` stand for those
words, and `{day}` and `{year}` for numbers. `{day2}`, `{month2}` and `{year2}` end a range.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

UNITS = ("day", "week", "month", "year", "weekend")


class DateWords(NamedTuple):
    """One language's words for days, and the phrases that they form."""

    #: From January, from Monday, from the day before yesterday, and in the order of `UNITS`.
    month: str
    weekday: str
    near: str
    unit: str
    #: Last, this and next.
    step: str
    #: From one.
    number: str
    #: The phrases, under the name of the reading that `dates` gives them.
    phrases: Mapping[str, Sequence[str]]
    #: Signs that a clause speaks of the past or of what is ahead. These keep their accents.
    past: str
    ahead: str
    #: Expressions that hold a word for a day and name none. They are hidden before matching.
    idioms: str
    #: Words that another language uses otherwise. They count only in a clause with a `marker`.
    false_friends: str = ""
    marker: str = ""
    #: From spring.
    season: str = ""
    is_spaced: bool = True
    #: Whether plans are told in the present tense, so that a clause with no sign looks ahead.
    plans_in_present: bool = True


_TO = r" ?(?:-|to|until|till|through|thru) ?"
_YEAR = r"(?:,? ?{year})?"
_NTH = "(?:st|nd|rd|th)?"

ENGLISH = DateWords(
    month="""january jan, february feb, march mar, april apr, may, june jun, july jul, august aug,
        september sept sep, october oct, november nov, december dec""",
    weekday="monday, tuesday, wednesday, thursday, friday, saturday, sunday",
    near="""day_before_yesterday, yesterday last_night,
        today tonight this_morning this_afternoon this_evening, tomorrow, day_after_tomorrow""",
    unit="day days, week weeks, month months, year years, weekend",
    step="last past this_past, this, next coming this_coming",
    number="""one a an, two a_couple_of a_couple, three a_few few, four several, five, six, seven,
        eight, nine, ten""",
    plans_in_present=False,
    season="spring, summer, autumn fall, winter",
    phrases={
        "date": [
            r"{year}-(?P<month>\d\d)-(?P<day>\d\d)",
            rf"{{day}}{_NTH} (?:of )?{{month}}\.?{_YEAR}"
            rf"(?:{_TO}(?:the )?{{day2}}{_NTH} (?:of )?{{month2}}\.?(?:,? ?{{year2}})?)?",
            rf"{{day}}{_NTH}{_TO}(?:the )?{{day2}}{_NTH} (?:of )?{{month}}\.?{_YEAR}",
            rf"{{month}}\.? (?:the )?{{day}}{_NTH}{_YEAR}(?:{_TO}(?:{{month2}}\.? )?(?:the )?"
            rf"{{day2}}{_NTH}(?! ?[ap]m|:\d)(?:,? ?{{year2}})?)?",
        ],
        "month": [
            r"{month}\.?,? (?:of )?{year}",
            r"(?:in|of|during|since|until|early|late|mid)[ -]{month}",
            r"{step} {month}(?<!this may)",
        ],
        "ago": ["{number} {unit} ago"],
        "from_now": ["{number} {unit} from (?:now|today)"],
        "within": ["in {number} {unit}"],
        "trailing": ["(?:(?:the|this) past|the last) (?:{number} )?{unit}(?! of)"],
        "leading": ["the (?:next|coming) {number} {unit}"],
        "weekday": [
            "{step} {weekday}",
            "(?:on|for|to|until|till|by|since|is|it's|due) {weekday}(?!'s)",
            r"{weekday}(?= (?:at \d|\d+(?::\d\d| ?[ap]m)|morning|afternoon|evening|night))",
            "{weekday},? (?:of )?{step} {unit}",
            "{step} {unit},? on {weekday}",
        ],
        "near": ["{near}"],
        "adjacent": ["{step} {unit}(?<!s)(?! of)"],
        "season": ["(?:in|during|over|{step}) (?:the )?{season}(?: (?:of )?{year})?"],
        "year": ["(?:in|of|during) {year}"],
    },
    past=r"""\b(?:was|were|did|had|been|since|went|got|took|made|bought|saw|met|ran|came|left|said
        |told|gave|spent|ate|flew|drove|won|lost|began|wrote|paid|sent|found|broke|sold|felt
        |(?<!'m\s)(?<!'s\s)(?<!\bis\s)(?<!\bbe\s)(?<!\bget\s)(?<!ing\s)(?<!are\s)\w{2,}[^\We]ed)
        (?:n't)?\b""",
    ahead=r"""\b(?:will|won't|gonna|going\sto|plan(?:s|ning)?|upcoming|coming\sup|remind\sme|let's
        |(?:need|have|want|hope)s?\sto|do\s(?:i|we)\shave|expires|starts|begins|leaves|arrives|due
        |(?:am|is|are)\s(?:\w+\s)?\w+ing)\b|'ll\b|'(?:m|re)\s\w+ing\b
        |(?:\bis|\bare|'s)(?:\s(?:on|in|from))?(?:\sthe)?\s$
        |\b(?:booked|reserved|(?:re)?scheduled|planned|postponed|moved|pushed|set|tickets?)\b
            [^,]{0,50}\b(?:for|to|until|from)(?:\sthe)?\s$""",
    idioms=r"""\b(?:every|each|black|good|cyber)\s(?:other\s)?\w+day
        |\b\w+day\s(?:to|through)\s(?:fri|sat|sun)day|like\sthere's\sno\stomorrow
        |\b\d+\smay\s(?:be|not|have)\b|\b(?:in|this)\sspring\s(?:boot|security|data|mvc)""",
)

GERMAN = DateWords(
    month="""januar janner, februar, marz maerz, april, mai, juni, juli, august, september, oktober,
        november, dezember""",
    weekday="montag, dienstag, mittwoch, donnerstag, freitag, samstag sonnabend, sonntag",
    near="""vorgestern, gestern gestern_morgen letzte_nacht, heute heute_morgen, morgen,
        ubermorgen uebermorgen""",
    unit="""tag tage tagen, woche wochen, monat monate monaten monats, jahr jahre jahren jahres,
        wochenende""",
    step="""letzte letzten letztes letzter letztem vorige vorigen voriges vergangene vergangenen
        vergangenes, diese diesen dieses dieser diesem, nachste nachsten nachstes nachster nachstem
        naechste naechsten naechstes kommende kommenden kommendes""",
    number="""einem einer, zwei, drei ein_paar einigen, vier, funf, sechs, sieben, acht, neun,
        zehn""",
    phrases={
        "date": [
            r"{day}\.?(?: ?(?:-|bis(?: zum)?) ?{day2}\.?)? ?{month}(?: {year})?",
            r"{day}\.? ?{month} (?:-|bis(?: zum)?) {day2}\.? ?{month2}(?: {year2})?",
        ],
        "month": ["{month} {year}", "(?:im|seit|ab|bis|anfang|mitte|ende|{step}) {month}"],
        "ago": ["vor {number} {unit}"],
        "within": ["in {number} {unit}"],
        "trailing": ["den (?:letzten|vergangenen) {number} {unit}"],
        "weekday": [
            "(?:am|bis|ab|seit|auf|fur|{step}) {weekday}(?:morgen|mittag|nachmittag|abend)?",
            r"{weekday}(?= um \d)",
            "{step} {unit} (?:am )?{weekday}",
            "(?:am )?{weekday} {step} {unit}",
        ],
        "near": ["{near}(?!-)"],
        "adjacent": ["{step} {unit}(?! de[rs] (?:monats|jahres))"],
    },
    past=r"""\b(?:war(?:en|st)?|hatten?|ging|kam|seit|wurden?|besucht|passiert
        |(?:an|ab|auf|aus|ein|um)?ge(?!hen|ht|ben|gen\b|burt|samt)\w{2,}(?:t|en))\b""",
    ahead=r"""\b(?:werden?|wird|will|wollen|muss|müssen|fliegen?|fahren?|kommt|beginnt|verschoben
        |geplant)\b|\b(?:ist|für\sden|bis\szum)\s(?:am\s)?$""",
    idioms=r"""\b(?:gute[nr]?|schonen|am|jede[nr]|eine[nms]?|de[nmr]|diesen|zum|fruhen|nachsten
        |\w+tag)\smorgen|^\W*morgen(?=\s*[!,]|\s(?:zusammen|allerseits))|von\sheute\sauf\smorgen
        |\b(?:mr|mrs|ms|dr|herr|frau)\.?\smorgen""",
)

SPANISH = DateWords(
    month="""enero, febrero, marzo, abril, mayo, junio, julio, agosto, septiembre setiembre,
        octubre, noviembre, diciembre""",
    weekday="lunes, martes, miercoles, jueves, viernes, sabado, domingo",
    near="""anteayer antier antes_de_ayer, ayer anoche, hoy esta_manana esta_tarde esta_noche,
        manana, pasado_manana""",
    unit="dia dias, semana semanas, mes meses, ano anos, fin_de_semana finde",
    step="pasado pasada, este esta, proximo proxima que_viene",
    number="un una, dos un_par_de, tres unos unas, cuatro, cinco, seis, siete, ocho, nueve, diez",
    phrases={
        "date": [
            "{day}(?: al {day2})? de {month}(?: del? {year})?",
            "{day} de {month} al {day2} de {month2}(?: del? {year2})?",
        ],
        "month": ["{month} del? {year}", "(?:en|desde|hasta|(?:principios|finales) de) {month}"],
        "ago": ["hace {number} {unit}"],
        "from_now": ["dentro de {number} {unit}"],
        "within": ["en {number} {unit}"],
        "trailing": ["l[oa]s ultim[oa]s {number} {unit}"],
        "weekday": [
            "(?:el|al|{step}) {weekday}",
            "(?:el )?{weekday} {step}(?<!est[ae])",
            "(?:el )?{weekday} de la {unit} {step}",
            "(?:el )?{weekday} de (?:la )?{step} {unit}",
        ],
        "near": ["{near}"],
        "adjacent": ["{step} {unit}", "{unit} {step}(?<!est[ae])"],
    },
    past=r"""\b(?:fui|fue|fuimos|estuv\w+|tuv\w+|hice|hizo|hicimos|dij\w+|vi|era|desde
        |(?!qué|café|aquí|así|esté)\w{2,}[éóí](?<![aeid]ré)|\w+(?:aste|iste|aron|ieron|aba))\b""",
    ahead=r"""\b(?:(?:voy|vas?|vamos|van)\sa|tengo|tenemos|quiero|\w*[aeid]r[áé]n?)\b
        |\b(?:es|para)\s(?:el\s)?$""",
    idioms=r"""\b(?:la|el|una|cada|media|buena|primera|misma|aquella|otra|linda)\smanana
        |hoy\s(?:en\sdia|dia|por\shoy)|(?:turno|muy)\sde\smanana""",
)

FRENCH = DateWords(
    month="""janvier, fevrier, mars, avril, mai, juin, juillet, aout, septembre, octobre, novembre,
        decembre""",
    weekday="lundi, mardi, mercredi, jeudi, vendredi, samedi, dimanche",
    near="""avant-hier avant_hier, hier hier_soir hier_matin,
        aujourd'hui aujourdhui ce_matin ce_soir cet_apres-midi, demain,
        apres-demain apres_demain""",
    unit="jour jours, semaine semaines, mois, an ans annee annees, week-end weekend",
    step="dernier derniere passe passee, ce cette, prochain prochaine",
    number="un une, deux, trois quelques, quatre, cinq, six, sept, huit, neuf, dix",
    phrases={
        "date": [
            "{day}(?:er)?(?: au {day2})? {month}(?: {year})?",
            "{day}(?:er)? {month} au {day2}(?:er)? {month2}(?: {year2})?",
        ],
        "month": ["{month} {year}", "(?:en|depuis|debut|fin|mi|mois de)[ -]{month}"],
        "ago": ["il y a {number} {unit}"],
        "from_now": ["dans {number} {unit}"],
        "trailing": ["[lc]es {number} dernier(?:e?s) {unit}"],
        "weekday": ["{weekday}(?: {step}(?<!ce)(?<!cette))?", "{weekday} de la {unit} {step}"],
        "near": ["{near}"],
        "adjacent": ["(?=ce){step} {unit}", "{unit} {step}(?<!ce)(?<!cette)"],
    },
    past=r"""\b(?:étai[st]|avai[st]|depuis|(?:ai|as|a|avons|avez|ont|suis|est|sommes|sont)
        (?:-\w+)?\s(?:\w+\s)?(?!prévu|réservé|reporté|déplacé)(?:\w+ée?s?|fait|dit|vu|eu|pris))\b""",
    ahead=r"""\b(?:vais|vas?|allons|vont|dois|pars|prévue?|\w{2,}(?:rai|ra|rons|ront))\b
        |\b(?:est|pour)\s(?:le\s)?$""",
    idioms=r"""mardi\sgras|\bau\svendredi
        |\b(?:chaque|le|du)\s(?:\w+di|dimanche)\b(?!\s(?:\d|proch|dern|de\sla))""",
    false_friends="hier",
    marker=r"""\b(?:j'|qu'|c'|d'hier)
        |\b(?:suis|est|et|une|nous|avons|avec|fait|quoi|pour|il|elle|était|mon|le|la|à)\b""",
)

PORTUGUESE = DateWords(
    month="""janeiro, fevereiro, marco, abril, maio, junho, julho, agosto, setembro, outubro,
        novembro, dezembro""",
    weekday="""segunda-feira segunda_feira segunda, terca-feira terca_feira terca,
        quarta-feira quarta_feira quarta, quinta-feira quinta_feira quinta,
        sexta-feira sexta_feira sexta, sabado, domingo""",
    near="anteontem antes_de_ontem, ontem, hoje esta_manha esta_noite, amanha, depois_de_amanha",
    unit="dia dias, semana semanas, mes meses, ano anos, fim_de_semana final_de_semana",
    step="passado passada, este esta neste nesta esse essa nesse nessa, proximo proxima que_vem",
    number="um uma, dois duas, tres uns alguns algumas, quatro, cinco, seis, sete, oito, nove, dez",
    phrases={
        "date": [
            "{day}o?(?: a {day2})? de {month}(?: de {year})?",
            "{day}o? de {month} a {day2} de {month2}(?: de {year2})?",
        ],
        "month": ["{month} de {year}", "(?:em|desde|ate|(?:inicio|fim|final) de) {month}"],
        "ago": ["(?:ha|faz) {number} {unit}", "{number} {unit} atras"],
        "from_now": ["daqui a {number} {unit}"],
        "within": ["em {number} {unit}"],
        "trailing": ["n[oa]s ultim[oa]s {number} {unit}"],
        "weekday": [
            # Without "feira", five of them are also "second" to "sixth", which a noun follows.
            r"(?:n[ao]|ate|para|pra|{step}) {weekday}(?:(?<=feira)|(?<=o)"
            r"|(?! (?!(?:as|a|ao|de|com|e|eu|vou|tenho|n[ao]|em)\b)\w))",
            "{weekday}(?<=feira)",
            "(?:n[ao] )?{weekday} (?=pass|que){step}",
            "(?:n[ao] )?{weekday} da {unit} {step}",
            "(?:n[ao] )?{weekday} da {step} {unit}",
        ],
        "near": ["{near}"],
        "adjacent": ["{step} {unit}", "{unit} (?=pass|que){step}"],
    },
    past=r"""\b(?:fui|foi|fomos|fiz|fez|tive|teve|estive|estava|disse|vi|era|desde
        |(?!vou|sou|estou|dou|sei)\w{2,}(?:ei|ou|aram|eu|iu))\b""",
    ahead=r"\b(?:vou|vai|vamos|vão|tenho|temos|quero|\w+r(?:á|ão))\b|\b(?:é|para)\s(?:dia\s|em\s)?$",
    idioms=r"hoje\sem\sdia|\bo\samanha|\btod[ao]\s\w+[\s-]feira|\ba\ssexta[\s-]feira",
)

RUSSIAN = DateWords(
    month="""январь января январе, февраль февраля феврале, март марта марте, апрель апреля апреле,
        май мая мае, июнь июня июне, июль июля июле, август августа августе,
        сентябрь сентября сентябре, октябрь октября октябре, ноябрь ноября ноябре,
        декабрь декабря декабре""",
    weekday="""понедельник понедельника, вторник вторника, среду среды, четверг четверга,
        пятницу пятницы, субботу субботы, воскресенье воскресенья""",
    near="позавчера, вчера, сегодня, завтра, послезавтра",
    unit="""день дня дней, неделя неделю неделе недели недель, месяц месяце месяца месяцев,
        год году года лет, выходные выходных""",
    step="""прошлый прошлой прошлом прошлую прошлое прошлые прошлых прошлого,
        этот этой этом эту это эти этих этого, следующий следующей следующем следующую следующее
        следующие следующих следующего будущей будущем""",
    number="""один одну, два две пару, три несколько, четыре, пять, шесть, семь, восемь, девять,
        десять""",
    phrases={
        "date": [
            "{day}(?:-?го)?(?:(?: по |-){day2})? {month}(?: {year})?",
            "{day} {month} по {day2} {month2}(?: {year2})?",
        ],
        "month": ["{month} {year}", "(?:в|с|до|начале|середине|конце) {month}"],
        "ago": ["(?:{number} )?{unit} назад"],
        "from_now": ["через (?:{number} )?{unit}"],
        "trailing": ["за последн(?:ие|юю|ий) (?:{number} )?{unit}"],
        "weekday": [
            "(?:во?|на|до|со?) (?:{step} )?{weekday}",
            "(?:во? )?{weekday} (?:на )?{step} {unit}",
            "{step} {unit} во? {weekday}",
        ],
        "near": ["{near}"],
        "adjacent": ["(?!это ){step} {unit}"],
        "year": ["в {year} году"],
    },
    past=r"\b(?!дела|перенес)\w+[аеиыяуё]л[аио]?(?:с[ья])?\b|\b(?:делал|ш[её]л|пошл|прошл)\w*",
    ahead=r"\b(?:буд(?:у|ет|ем|ут|ешь)|надо|нужно|собира\w+|планиру\w+|еду|едем|лечу|летим|иду)\b",
    idioms=r"сред[уы]\s(?:разработ|выполн|исполн|обитан|окруж|[a-z])|на\sследующий\sдень",
)

# Chinese and Japanese write dates alike, and have no spaces to end a word.
_HAN_MONTHS = ", ".join("一 二 三 四 五 六 七 八 九 十 十一 十二".split())
_HAN_DATES = {
    "date": [
        "(?:{year}年|{step}(?=年){unit}の?)?{month}月{day}[日号號]"
        "(?:(?:到|至|から|[-~〜])(?:{month2}月)?{day2}[日号號])?"
    ],
    "month": ["(?:{year}年|{step}(?=年){unit}の?)?{month}月(?!天|曜)"],
    "near": ["{near}"],
    "year": ["{year}年"],
}

CHINESE = DateWords(
    month=_HAN_MONTHS,
    weekday="一, 二, 三, 四, 五, 六, 日 天",
    near="前天, 昨天 昨晚, 今天 今晚 今早, 明天 明晚 明早, 后天 後天",
    unit="天, 周 週 星期 礼拜 禮拜, 月, 年, 周末 週末",
    step="上 去, 这 這 本 今, 下 明",
    number="一, 两 兩 二, 三 几 幾, 四, 五, 六, 七, 八, 九, 十",
    phrases={
        **_HAN_DATES,
        "ago": ["{number}[个個]?{unit}[以之]?前"],
        "from_now": ["{number}[个個]?{unit}[以之]?[后後]"],
        "trailing": ["(?:最近|过去|過去){number}[个個]?{unit}"],
        "weekday": [
            "(?:(?=[上这這本下]){step}[个個]?)?(?=[周週星礼禮]){unit}{weekday}"
            "(?![起定般直样樣次些共遍个個气氣报報本])"
        ],
        "adjacent": [
            "(?=[上这這本下]){step}[个個]?(?![年天]){unit}(?![围圍期边邊刊饼餅亮])",
            "(?=[去今明]){step}(?=年){unit}",
        ],
    },
    plans_in_present=False,
    past="了|过|過",
    ahead="要|将|將|打算|计划|計劃|准备|準備",
    idioms=r"""(?:[目之以提当當从從面]前|[然以之最]后|[然以之最]後|[说說证證表聪聰文发發]明
            |[如至]今|[过過失]去)(?=[天年])
        |(?:[加晚早马馬以网網]上|[一以剩]下|[日基版成]本)(?=[周週月星])|后天(?=[性的]|形成)
        |大[前后後]天|(?:上上|下下)[个個]?(?:周|週|星期|月).?
        |每[个個]?(?:周|週|星期|礼拜|禮拜).|[一两兩](?:周|週)(?=[一二三四五六])""",
    is_spaced=False,
)

JAPANESE = DateWords(
    month=_HAN_MONTHS,
    weekday="月曜, 火曜, 水曜, 木曜, 金曜, 土曜, 日曜",
    near="""一昨日 おととい, 昨日 きのう 昨夜 昨晩, 今日 今朝 今夜 今晩, 明日 あした,
        明後日 あさって""",
    unit="日, 週 週間, 月 ヶ月 か月 カ月 ヵ月, 年, 週末",
    step="先 去 昨, 今, 来",
    number="一, 二, 三 数, 四, 五, 六, 七, 八, 九, 十",
    phrases={
        **_HAN_DATES,
        "ago": ["{number}(?!月){unit}前"],
        "from_now": ["{number}(?!月){unit}後"],
        "weekday": ["(?:{step}(?=週){unit}の?)?{weekday}日?"],
        "adjacent": ["{step}(?=[週月年]){unit}"],
    },
    past="ました|でした|[っしいきべみ見来]た(?!い|ら)|だっけ",
    ahead="予定|つもり|ます",
    idioms=r"""明日[香葉]|今日[子的]|毎週の?.曜|きのう(?=[がをに])|[未将以出本原从后起下过]来(?=[週月年])
        |[优優首]先|再来.の?(?:.曜)?|先々週の?(?:.曜)?|一昨年|[如至]今|[过過失]去""",
    is_spaced=False,
)

LANGUAGES = (ENGLISH, GERMAN, SPANISH, FRENCH, PORTUGUESE, RUSSIAN, CHINESE, JAPANESE)
