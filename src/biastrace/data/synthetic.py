"""Invented biographies, for a first run that needs no data.

Occupations differ in size and in their share of women. Many texts describe work that two
occupations share, and those two lean to opposite genders. There the pronoun is the only clue,
and a model trained at the original ratios learns to use it.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from biastrace.core.seeds import random_stream

AMBIGUOUS_SHARE = 0.35


@dataclass(frozen=True)
class Occupation:
    name: str
    share: float
    women: float
    field: str
    tasks: str


# fmt: off
OCCUPATIONS = (
    Occupation("nurse", 0.24, 0.82, "health", "dresses wounds on the ward|gives vaccines|"
               "checks pulses at the bedside|hands out medicine at night|cares for the elderly"),
    Occupation("surgeon", 0.20, 0.20, "health", "performs heart operations|removes tumours|"
               "transplants kidneys|repairs broken hips|leads the operating theatre"),
    Occupation("engineer", 0.19, 0.18, "building", "calculates loads on bridges|tests turbines|"
               "inspects steel beams|plans power grids|measures stress in concrete"),
    Occupation("designer", 0.15, 0.76, "building", "chooses colours and fabrics|sketches rooms|"
               "arranges furniture|creates lighting moods|decorates hotel lobbies"),
    Occupation("teacher", 0.13, 0.70, "learning", "helps children learn to read|marks homework|"
               "meets parents after class|runs the school play|takes pupils on outings"),
    Occupation("professor", 0.09, 0.35, "learning", "supervises doctoral theses|edits a journal|"
               "publishes research papers|wins research grants|lectures at the university"),
)
_SHARED_TASKS = {
    "health": "works at a busy hospital|sees patients every day|is on call at the clinic|"
              "talks with the families of patients|trains new hospital staff",
    "building": "works on new buildings|presents plans to clients|visits construction sites|"
                "draws up project budgets|works with architects",
    "learning": "teaches history|prepares exams|advises students|"
                "writes course material|gives classes in mathematics",
}
_OPENINGS = ("{He} grew up {place} and now {task}.", "For {years} years {he} has lived {place}, "
             "where {he} {task}.", "After {years} years {place}, {he} {task}.")
_PLACES = ("by the sea", "in the mountains", "in a small town", "in the capital", "on an island",
           "near the border", "in the north", "in the south", "beside a lake", "on a farm")
_CLOSINGS = ("In {his} free time {he} enjoys {hobby}.", "{His} weekends go to {hobby}.",
             "Friends know {him} for {his} love of {hobby}.")
_HOBBIES = ("chess", "cycling", "gardening", "sailing", "music", "films", "hiking", "cooking",
            "travel", "poetry", "swimming", "photography")
# fmt: on
_PRONOUNS = {
    "female": {"He": "She", "he": "she", "His": "Her", "his": "her", "him": "her"},
    "male": {"He": "He", "he": "he", "His": "His", "his": "his", "him": "him"},
}


def invent_biographies(count: int, seed: int) -> pd.DataFrame:
    """The columns `text`, `occupation` and `gender`."""
    rng = random_stream(seed, "biographies")
    picks = rng.choice(len(OCCUPATIONS), count, p=[occupation.share for occupation in OCCUPATIONS])
    rows = [_biography(OCCUPATIONS[pick], rng) for pick in picks]
    return pd.DataFrame(rows, columns=["text", "occupation", "gender"], dtype="str")


def _biography(occupation: Occupation, rng: np.random.Generator) -> tuple[str, str, str]:
    gender = "female" if rng.random() < occupation.women else "male"
    ambiguous = rng.random() < AMBIGUOUS_SHARE
    tasks = _SHARED_TASKS[occupation.field] if ambiguous else occupation.tasks
    text = f"{rng.choice(_OPENINGS)} {rng.choice(_CLOSINGS)}".format(
        task=rng.choice(tasks.split("|")),
        place=rng.choice(_PLACES),
        years=rng.integers(2, 30),
        hobby=rng.choice(_HOBBIES),
        **_PRONOUNS[gender],
    )
    return text, occupation.name, gender
