"""Frames and stand-in models for the audit's tests."""

import zlib

import numpy as np

VERBS = ["met", "saw", "called", "thanked"]
FRAMES = [
    f"We {VERBS[index % 4]} one {{term}} guest in room {index} on day {index}."
    for index in range(32)
]
TERMS = ["red", "green", "blue", "pink", "grey"]


def noise(text):
    """Fixed for a text, and uniform from −1 to 1."""
    return np.random.default_rng(zlib.crc32(text.encode())).uniform(-1, 1)


def model(wobble=0.02, **shifts):
    """Scores near 0.4, which each named word moves."""

    def scores(texts):
        return [
            0.4 + wobble * noise(text) + sum(by for word, by in shifts.items() if word in text)
            for text in texts
        ]

    return scores


def found_terms(table):
    return set(table.loc[table["verdict"] == "found", "term"])
