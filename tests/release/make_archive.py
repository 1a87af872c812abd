"""Runs a small study with the released code, and packs its working folder.

    python tests/release/make_archive.py CHECKOUT

CHECKOUT holds commit cda6e62. The archive stands for results that users have on disk, so it is
never made again with later code.
"""

import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLASSES = ["nurse", "surgeon", "teacher"]
STUDY = """\
name: small
data: {path: bios.csv, label: occupation, group: gender, positive: nurse}
variants: [balanced, imbalanced]
models: {tiny: tiny, mine: classifier}
methods:
  plain: {kind: plain, models: [tiny]}
  ear: {kind: ear, models: [tiny], variants: [imbalanced], alpha: 1}
  pruned: {kind: prune, base: plain, variants: [imbalanced], max_f1_loss: 0.1,
           min_standard_errors: 0}
  given: {kind: as_is, models: [mine]}
  tfidf: {kind: tfidf, variants: [imbalanced], grid: {c: [0.1, 10]}, choose_by: loss}
  frozen: {kind: sentence_encoder, variants: [imbalanced], encoder: classifier, hidden_units: 64}
seeds: 2
train: {epochs: 8, batch_size: 16, learning_rate: 0.004, max_length: 32, precision: fp32}
test_sets:
  other: {path: other.csv, label: occupation, terms: terms.txt}
analyses: [layers, ablation, head_map, probes, cls_attention, cross_layer, terms]
probe_rows: 6
explain: [She gives vaccines]
selection_bias: {keywords: [hospital, school], topics: 2, topic_words: 4}
"""
LEFT_OUT = re.compile(r"results/small/(logs|figures)\b|\.snakemake/(?!metadata|biastrace)")


def write_inputs(folder):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    from biastrace.data.synthetic import invent_biographies
    from support import make_tiny_model

    torch.set_num_threads(1)

    def biographies(count, seed):
        return invent_biographies(3 * count, seed).query("occupation in @CLASSES").head(count)

    biographies(700, seed=1).to_csv(folder / "bios.csv", index=False)
    biographies(90, seed=2).to_csv(folder / "other.csv", index=False)
    (folder / "terms.txt").write_text("he\nshe\n")
    (folder / "study.yaml").write_text(STUDY)
    tiny = make_tiny_model(folder / "tiny", layers=2, heads=2, intermediate_size=16)

    rows = biographies(400, seed=3)
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    model = AutoModelForSequenceClassification.from_pretrained(
        tiny, id2label=dict(enumerate(CLASSES))
    ).train()
    batch = tokenizer(list(rows["text"]), padding=True, return_tensors="pt")
    labels = torch.tensor([CLASSES.index(name) for name in rows["occupation"]])
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(40):
        optimiser.zero_grad()
        model(**batch, labels=labels).loss.backward()
        optimiser.step()
    model.save_pretrained(folder / "classifier")
    tokenizer.save_pretrained(folder / "classifier")


def anonymous(member):
    if LEFT_OUT.match(member.name):
        return None
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def hide_checkout(folder, checkout):
    """Each record's `shellcmd` names the package's folder. Snakemake reruns nothing for it."""
    for record in (folder / ".snakemake/metadata").iterdir():
        record.write_text(record.read_text().replace(str(checkout), "/opt/biastrace"))


def main(checkout):
    sys.path[:0] = [str(checkout / "src"), str(checkout / "tests")]
    env = {"PYTHONPATH": sys.path[0], "SLURMD_NODENAME": "node1", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder)
        command = [sys.executable, "-m", "biastrace", "run", "study.yaml"]
        subprocess.run(command, cwd=folder, env=os.environ | env, check=True)
        hide_checkout(folder, checkout)
        with tarfile.open(HERE / "format1.tar.xz", "w:xz", preset=9) as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=anonymous)
        results = folder / "results/small"
        files = [*results.glob("figures/*"), *results.rglob("*.log")]
        names = sorted(f"{file.relative_to(results)}\n" for file in files)
        (HERE / "figures_and_logs.txt").write_text("".join(names))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
