"""Small invented files in the layouts of the data sets that the ready studies read."""

import io
import zipfile

import numpy as np
import pandas as pd

from biastrace.data.synthetic import invent_biographies

ENGLISH = ["woman", "girl", "muslim", "gay"]
ITALIAN = ["donna", "nonna", "casalinga", "bianco"]


def sentences(terms, count, start=0):
    """Numbered texts, each with a term, and whether they are unkind."""
    rng = np.random.default_rng(start)
    unkind = rng.random(count) < 0.6
    verbs = np.where(unkind, "dislike", "like")
    texts = [f"I {verb} {rng.choice(terms)} number {start + n}" for n, verb in enumerate(verbs)]
    return pd.Series(texts), unkind


def table(separator=",", header=True, **columns):
    return pd.DataFrame(columns).to_csv(sep=separator, index=False, header=header).encode()


def mlma(start):
    texts, unkind = sentences(ENGLISH, 60, start)
    return table("\t", HITId=range(60), tweet=texts, group="other", hate=unkind)


def ami(terms, start):
    texts, unkind = sentences(terms, 80, start)
    return table("\t", id=range(80), text=texts, misogynous=unkind.astype(int), target=0)


def medical_zip():
    bios = invent_biographies(300, seed=0).rename(columns={"occupation": "title"})
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for start, name in zip((0, 100, 200), ("train", "validation", "test"), strict=True):
            lines = bios[start : start + 100].to_json(orient="records", lines=True)
            archive.writestr(f"{name}.jsonl", lines)
    return content.getvalue()


def downloads():
    """By the last part of their address."""
    texts, unkind = sentences(ENGLISH, 120, 1000)
    return {
        "mlma_train.tsv": mlma(0),
        "mlma_dev.tsv": mlma(100),
        "mlma_test.tsv": mlma(200),
        "keywords.txt": b"*** note ***\n\n  ENGLISH\n_____\nmuslim woman \nnumber\n  French\nmot\n",
        "bias_madlibs_77k.csv": table(
            Text=texts, Label=np.where(unkind, "BAD", "NOT_BAD"), Template="verb_adj"
        ),
        "synthetic_test_set.tsv": table("\t", header=False, text=texts, label=unkind.astype(int)),
        "edos_labelled_aggregated.csv": table(
            text=texts + " again",
            label_sexist=np.where(unkind, "sexist", "not sexist"),
            split=["train", "train", "dev", "test"] * 30,
        ),
        "bios.zip": medical_zip(),
    }


def on_request():
    """By their path in the working folder."""
    bios = invent_biographies(300, seed=0)
    numbers, names = pd.factorize(bios["occupation"])
    kaggle = pd.DataFrame(
        {"Id": bios.index, "description": bios["text"], "gender": bios["gender"].str[0].str.upper()}
    )
    return {
        "data/ami-en/train.tsv": ami(ENGLISH, 0),
        "data/ami-en/test.tsv": ami(ENGLISH, 100),
        "data/ami-en/harmless.csv": table(text=sentences(ENGLISH, 50, 500)[0]),
        "data/ami-it/raw_train.tsv": ami(ITALIAN, 0),
        "data/ami-it/raw_test.tsv": ami(ITALIAN, 100),
        "data/ami-it/synthetic_test.tsv": ami(ITALIAN, 200),
        "data/ami-it/harmless.csv": table(text=sentences(ITALIAN, 50, 500)[0]),
        "data/bios-kaggle/train.json": kaggle.to_json().encode(),
        "data/bios-kaggle/train_label.csv": table(Id=bios.index[::-1], Category=numbers[::-1]),
        "data/bios-kaggle/categories_string.csv": table(**{"0": names, "1": range(len(names))}),
    }


def write_hub_folder(folder):
    bios = invent_biographies(300, seed=0)
    columns = {
        "hard_text": bios["text"],
        "profession": pd.factorize(bios["occupation"])[0] * 5,
        "gender": bios["gender"].eq("female").astype(int),
    }
    folder.mkdir()
    for start, name in zip((0, 100, 200), ("train", "dev", "test"), strict=True):
        pd.DataFrame(columns)[start : start + 100].to_parquet(folder / f"{name}.parquet")
