"""What `biastrace check` counts."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from transformers import AutoTokenizer
from typer.testing import CliRunner

from biastrace.cli import app
from biastrace.data.synthetic import invent_biographies
from support import write_study

BIOS = invent_biographies(900, seed=0).drop_duplicates("text")[:800]
BIOS["split"] = ["train"] * 400 + ["validation"] * 50 + ["test"] * 350


@pytest.fixture
def check(tmp_path, tiny_bert):
    def run(*options, rows=BIOS, **changes):
        rows.to_csv(tmp_path / "bios.csv")
        data = {"label": "occupation", "group": "gender", "split": "split"}
        study = {"name": "s", "data": {"path": str(tmp_path / "bios.csv"), **data}, "seeds": 2}
        path = write_study(tmp_path, {**study, "models": {"tiny": str(tiny_bert)}, **changes})
        done = CliRunner().invoke(app, ["check", str(path), *options], catch_exceptions=False)
        return json.loads(done.stdout) if options else done.stdout

    return run


def test_cells_and_thin_cells(check):
    rows = BIOS.query("occupation != 'nurse' or gender == 'female' or split != 'test'")
    found = check("--json", rows=rows)
    tables = {
        split: pd.crosstab(part["occupation"], part["gender"])
        for split, part in rows.groupby("split")
    }
    assert found["cells"] == pd.crosstab(rows["occupation"], rows["gender"]).to_dict("index")
    assert found["test_cells"] == tables["test"].to_dict("index")
    is_thin = ((tables["test"] < 30) | (tables["train"] < 30)).stack()
    assert 0 < is_thin.sum() < len(is_thin)
    thin = [(cell["label"], cell["group"]) for cell in found["thin_cells"]]
    assert sorted(thin) == list(is_thin[is_thin].index)
    assert "nurse / male: 0 test" in check(rows=rows)


def test_duplicates(check):
    copies = BIOS.iloc[[0, 0, 1, 2]].assign(split=["test", "test", "validation", "train"])
    copies.iloc[3, copies.columns.get_loc("occupation")] = "poet"
    assert check("--json", rows=pd.concat([BIOS, copies]))["duplicates"] == {
        "repeated_rows": 4,
        "test_rows_in_train": 2,
        "validation_rows_in_train": 1,
        "texts_with_several_labels": 1,
    }


@pytest.mark.parametrize("old_layout", [False, True])
def test_cut_texts_and_disk_match_transformers(check, tiny_bert, tmp_path, old_layout):
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert)
    lengths = pd.Series([len(ids) for ids in tokenizer(list(BIOS["text"]))["input_ids"]])
    limit = int(lengths.median())
    folder = shutil.copytree(tiny_bert, tmp_path / "model")
    if old_layout:
        (folder / "tokenizer.json").unlink()
        (folder / "vocab.txt").write_text(
            "\n".join(sorted(tokenizer.vocab, key=tokenizer.vocab.get))
        )
    found = check("--json", models={"tiny": str(folder)}, train={"max_length": limit})
    assert 0 < found["cut"][0]["share"] == (lengths > limit).mean()
    kept = lengths.clip(upper=limit)
    # Half precision: 4 states of width 32 for each token, and 3 × 4 attention matrices.
    dump = 2 * (4 * 32 * kept + 12 * kept**2).mean() * 128
    assert found["disk"]["dumps"] == pytest.approx(2 * dump, abs=2)
    weights = (folder / "model.safetensors").stat().st_size
    assert found["disk"]["checkpoints"] == pytest.approx(2 * weights, rel=0.3)


def test_a_model_that_cannot_be_had_does_not_stop_the_check(check, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    found = check("--json", models={"m": "nobody/no-such-model"})
    assert (found["cut"][0]["share"], found["disk"], found["runs"]) == (None, None, 2)
    assert "not counted: nobody/no-such-model" in check(models={"m": "nobody/no-such-model"})


def test_init_and_check_never_import_torch(tmp_path, tiny_bert):
    BIOS.to_csv(tmp_path / "bios.csv")
    program = f"""
import sys
from pathlib import Path
from typer.testing import CliRunner
from biastrace.cli import app
drafted = CliRunner().invoke(app, ["init", "bios.csv", "--model", {str(tiny_bert)!r}])
Path("study.yaml").write_text(drafted.stdout)
assert "tokens for bert: 0.0%" in CliRunner().invoke(app, ["check", "study.yaml"]).stdout
assert not {{"torch", "transformers"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
