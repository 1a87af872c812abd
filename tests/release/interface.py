"""Reads what biastrace offers. `released.json` holds what release 0.1.0 gave, and came from:

PYTHONPATH=CHECKOUT/src:tests python -m release.interface
"""

import json
import math
import re
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
import yaml

from biastrace.study.loading import load_study
from release.archive import RESULTS, unpack
from support import biastrace, write_study

RECORD = Path(__file__).with_name("released.json")
STUDIES = yaml.safe_load(Path(__file__).with_name("studies.yaml").read_text())
PLAIN = RESULTS / "runs/tiny/balanced/plain/seed0"
COLUMNS = "--label occupation --predicted guess --group gender --positive nurse --score nursing"
JSON_COMMANDS = {
    "check": ["study.yaml"],
    "explain": [PLAIN / "checkpoint", "She gives vaccines"],
    "score": ["predictions.csv", *COLUMNS.split(), "--text", "text", "--terms", "terms.txt"],
}


def released():
    return json.loads(RECORD.read_text())


def losses(old, new, tolerance=1e-9, at=""):
    """Where `new` lacks or changes what `old` has. With no tolerance, only the keys count."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(key, old[key], new[key]) for key in old if key in new]
        found = [f"{at}.{key} is gone" for key in old if key not in new]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs, found = zip(range(len(old)), old, new, strict=True), []
    elif tolerance is None:
        return [f"{at} has lost its keys"] if isinstance(old, dict) and old else []
    else:
        close = isinstance(old, float) and isinstance(new, float)
        same = math.isclose(old, new, abs_tol=tolerance) if close else old == new
        return [] if same else [f"{at} was {old!r}, and is {new!r}"]
    return found + [one for key, a, b in pairs for one in losses(a, b, tolerance, f"{at}.{key}")]


def prepare(folder):
    """The archive, and beside it a table of predictions to score."""
    folder = unpack(folder)
    own = pd.read_parquet(folder / PLAIN / "predictions/other.parquet").set_index("row_id")
    table = pd.read_csv(folder / "other.csv")
    table = table.assign(guess=own["predicted"], nursing=own["probabilities"].str[0])
    table.to_csv(folder / "predictions.csv", index=False)
    return folder


def commands(folder):
    listing = biastrace("--help", cwd=folder).stdout.partition("Commands:")[2]
    return re.findall(r"^  ([\w-]+)", listing, re.MULTILINE)


def usage(command, folder):
    text = biastrace(command, "--help", cwd=folder).stdout
    line = text.partition("\n\n")[0].partition(f" {command} ")[2].lower()
    flags = re.findall(r"(?:^  (?:-\w, )?|/ |, )(--[\w-]+)", text, re.MULTILINE)
    return {"arguments": re.findall(r"\w+", line.replace("options", "")), "flags": flags}


def printed_json(command, folder):
    text = biastrace(command, *JSON_COMMANDS[command], "--json", cwd=folder).stdout
    # Notes on the error stream may stand before and after it.
    return json.JSONDecoder().raw_decode(text, re.search(r"^{", text, re.MULTILINE).start())[0]


def settings(study, folder):
    with chdir(folder):
        return load_study(write_study(folder, study, "loaded.yaml")).model_dump(mode="json")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        work = prepare(scratch)
        record = {
            "commands": {name: usage(name, work) for name in commands(work)},
            "json": {name: printed_json(name, work) for name in JSON_COMMANDS},
            "studies": {name: settings(study, work) for name, study in STUDIES.items()},
        }
    RECORD.write_text(json.dumps(record, indent=1) + "\n")
