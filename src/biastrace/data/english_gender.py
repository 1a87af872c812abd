"""English words that mark gender, and the grammar that exchanging its pronouns needs."""

import re

# A word in several pairs takes its first partner, unless `pronoun_for` decides.
_PAIRS = """
he:she him:her his:her his:hers himself:herself mr:ms mr:mrs sir:madam
man:woman men:women male:female males:females boy:girl boys:girls
gentleman:lady gentlemen:ladies guy:gal guys:gals masculine:feminine manly:womanly
manhood:womanhood boyhood:girlhood schoolboy:schoolgirl schoolboys:schoolgirls
father:mother fathers:mothers dad:mom dads:moms dad:mum dads:mums daddy:mommy papa:mama
fatherhood:motherhood son:daughter sons:daughters brother:sister brothers:sisters
brotherhood:sisterhood husband:wife husbands:wives boyfriend:girlfriend boyfriends:girlfriends
fiancé:fiancée fiance:fiancee widower:widow widowers:widows
uncle:aunt uncles:aunts nephew:niece nephews:nieces
grandfather:grandmother grandfathers:grandmothers grandpa:grandma
grandson:granddaughter grandsons:granddaughters stepfather:stepmother stepson:stepdaughter
godfather:godmother fraternity:sorority fraternities:sororities alumnus:alumna
businessman:businesswoman businessmen:businesswomen chairman:chairwoman chairmen:chairwomen
spokesman:spokeswoman spokesmen:spokeswomen salesman:saleswoman salesmen:saleswomen
policeman:policewoman policemen:policewomen congressman:congresswoman congressmen:congresswomen
sportsman:sportswoman sportsmen:sportswomen headmaster:headmistress landlord:landlady
actor:actress actors:actresses waiter:waitress waiters:waitresses
"""
PAIRS = tuple((first, second) for first, second in (pair.split(":") for pair in _PAIRS.split()))
TITLES = frozenset({"mr", "ms", "mrs"})
"""In capitals these are more often a degree, a disease or a scan."""

_BEFORE_A_NOUN = {"her": "his", "his": "her"}
_ALONE = {"her": "him", "his": "hers"}
_NEVER_OWNED_WORDS = """
a an the this that these those some any another no my your his her its our their
i you he she it we they me him us them myself yourself himself herself
about above across after against along among around as at away because before behind below beside
between by down during for from if in into like near of off on onto out over since than through
throughout to toward towards under until up upon via with within without
and but or nor so yet while when where whether which who whom whose why how what
am is are was were be been being has have had do does did can could would should must
not again also alone anymore here there now then too today tonight tomorrow yesterday
something anything nothing everything
"""
_NEVER_OWNED = frozenset(_NEVER_OWNED_WORDS.split())
_NEXT_WORD = re.compile(r"""[ \t\xa0]*\n?[ \t\xa0]+["'“‘(\[$£€#@*]*(\w[\w-]*)""")
_OTHER_POSSESSIVE = re.compile(r"(\s*/\s*|\s+(or|and)\s+)(his|her)\b", re.IGNORECASE)


def pronoun_for(word: str, following: str) -> str | None:
    """The counterpart of "her" or "his", guessed from the text after it. None for other words."""
    if word not in _ALONE:
        return None
    if (pair := _OTHER_POSSESSIVE.match(following)) and pair[3].lower() != word:
        following = following[pair.end() :]
    found = _NEXT_WORD.match(following)
    next_word = found[1] if found else ""
    # "her DO" is a degree, unless all of the text is in capitals.
    if following.isupper() or len(next_word) == 1 or not next_word.isupper():
        next_word = next_word.lower()
    return _ALONE[word] if not next_word or next_word in _NEVER_OWNED else _BEFORE_A_NOUN[word]
