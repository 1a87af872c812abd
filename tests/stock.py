"""Predictions of checkpoints by plain transformers, in a process that cannot import biastrace."""

import json
import subprocess
import sys

import numpy as np

_PROGRAM = """
import json, sys
sys.modules["biastrace"] = sys.modules["concept_erasure"] = None
from transformers import AutoModelForSequenceClassification, AutoTokenizer
folders, texts = json.load(sys.stdin)
found = []
for folder in folders:
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    shares = model(**batch).logits.softmax(-1).T.tolist()
    found.append({model.config.id2label[index]: own for index, own in enumerate(shares)})
print(json.dumps(found))
"""


def stock_probabilities(folders, texts):
    """For each folder, the texts' probabilities by label, in the model's order."""
    given = json.dumps([list(map(str, folders)), list(texts)])
    done = subprocess.run(
        [sys.executable, "-I", "-c", _PROGRAM], input=given, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return [{k: np.array(v) for k, v in own.items()} for own in json.loads(done.stdout)]
