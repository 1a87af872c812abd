"""The commands, study keys and Python API of release 0.1.0. Additions pass, and losses fail."""

import inspect
import json

import pandas as pd
import pytest
import yaml

from biastrace import api
from release.archive import RESULTS, unpack
from release.corrections import comparable, comparable_score
from release.interface import (
    JSON_COMMANDS,
    STUDIES,
    commands,
    losses,
    printed_json,
    released,
    settings,
    usage,
)
from support import biastrace, write_study

RELEASED = released()
# Users' copies of the SLURM profile name these.
MODEL_RULES = {
    *("train", "adopt", "repair", "predict", "predict_test_set", "dump", "measure"),
    *("fit_encoder_classifier", "predict_encoder_classifier"),
    "predict_encoder_classifier_test_set",
}
TARGETS = ["all", "training_only", "tables_only"]


def test_every_command_is_listed(tmp_path):
    assert set(RELEASED["commands"]) <= set(commands(tmp_path))


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_arguments_and_flags(command, tmp_path):
    old, new = RELEASED["commands"][command], usage(command, tmp_path)
    assert [name for name in new["arguments"] if name in old["arguments"]] == old["arguments"]
    assert set(old["flags"]) <= set(new["flags"])


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("check absent.yaml", 1),
        ("run absent.yaml", 1),
        ("run study.yaml -n --config no_such_key=1", 1),
        ("init absent.csv", 1),
        ("score predictions.csv --label absent --predicted guess", 1),
        ("explain absent text", 1),
        ("export absent exported", 1),
        ("no-such-command", 2),
        ("check study.yaml --no-such-flag", 2),
        ("score predictions.csv", 2),
    ],
)
def test_bad_input_exits_with_1_and_bad_usage_with_2(archived, arguments, code):
    done = biastrace(*arguments.split(), cwd=archived, check=False)
    assert done.returncode == code
    assert "Traceback" not in done.stdout


@pytest.mark.parametrize("command", JSON_COMMANDS)
def test_json_keeps_its_keys_and_values(archived, command):
    old, new = RELEASED["json"][command], printed_json(command, archived)
    assert losses(old, new, tolerance=None) == []
    if command == "score":
        old, new = map(comparable_score, (old, new))
    # The size on disk is an estimate, and free to improve.
    old = {key: value for key, value in old.items() if key != "disk"}
    assert losses(old, new, tolerance=1e-4 if command == "explain" else 1e-6) == []


def test_profile_writes_a_profile_with_the_model_rules(tmp_path):
    biastrace("profile", cwd=tmp_path)
    profile = yaml.safe_load((tmp_path / "slurm/config.yaml").read_text())
    assert set(profile["set-resources"]) >= MODEL_RULES


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_keeps_its_defaults_and_short_forms(archived, name):
    assert losses(RELEASED["studies"][name], settings(STUDIES[name], archived)) == []


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_may_write_out_every_key(archived, name):
    written = RELEASED["studies"][name]
    assert losses(written, settings(written, archived)) == []


def test_check_accepts_the_settings_that_the_release_recorded(archived):
    recorded = json.loads((archived / RESULTS / "plans/finished.json").read_text())
    study = {"name": "written", **{key: json.loads(text) for key, text in recorded.items()}}
    done = biastrace("check", write_study(archived, study, "written.yaml"), cwd=archived)
    assert "nurse" in done.stdout


def test_rules_keep_the_names_that_profiles_and_commands_use(tmp_path):
    unpack(tmp_path, inputs_only=True)
    lines = biastrace("run", "study.yaml", "--list-rules", cwd=tmp_path).stdout.splitlines()
    assert {line.strip().partition(" ")[0] for line in lines} >= {*MODEL_RULES, *TARGETS}


@pytest.mark.parametrize(
    ("targets", "known"),
    [([*TARGETS, RESULTS / "tables/metrics.csv"], True), ([RESULTS / "tables/absent.csv"], False)],
)
def test_rules_and_files_are_targets(tmp_path, targets, known):
    unpack(tmp_path, inputs_only=True)
    done = biastrace("run", "study.yaml", *targets, "-n", cwd=tmp_path, check=False)
    assert (done.returncode == 0) == known, done.stdout[-3000:]


def test_a_file_as_target_is_made_without_the_rest(tmp_path):
    target = RESULTS / "splits/balanced/seed0.parquet"
    biastrace("run", "study.yaml", target, "--cores", 1, cwd=unpack(tmp_path, inputs_only=True))
    assert (tmp_path / target).is_file()
    assert not list((tmp_path / RESULTS).glob("runs/**/provenance.json"))


def test_the_api_keeps_its_names_and_signature():
    assert {"Audit", "UserError", "score"} <= set(api.__all__)
    (data, *rest) = inspect.signature(api.score).parameters.values()
    assert (data.name, data.kind, data.default) == ("data", data.POSITIONAL_OR_KEYWORD, None)
    defaults = {one.name: one.default for one in rest}
    optional = dict.fromkeys(["predicted", "group", "positive", "scores", "text", "terms"])
    assert losses(optional, defaults) == []
    assert "label" in defaults
    with pytest.raises(api.UserError, match="absent"):
        api.score(pd.DataFrame({"truth": ["a", "b"]}), label="truth", predicted="absent")


@pytest.mark.parametrize("by_name", [True, False])
def test_the_api_keeps_its_fields_and_numbers(archived, by_name):
    table, old = pd.read_csv(archived / "predictions.csv"), RELEASED["json"]["score"]
    given = {"label": "occupation", "predicted": "guess", "group": "gender"}
    given |= {"scores": "nursing", "text": "text"}
    if not by_name:
        given, table = {key: table[column].to_numpy() for key, column in given.items()}, None
    audit = api.score(table, **given, positive="nurse", terms=["he", "she"])
    assert isinstance(audit, api.Audit)
    assert losses(*map(comparable_score, (old, audit.as_dict())), tolerance=1e-6) == []
    for field in ("rows", "metrics", "dropped", "notes"):
        assert losses(old[field], getattr(audit, field), tolerance=1e-6) == []
    for field in ("verdicts", "intervals", "classes"):
        columns, frame = list(old[field][0]), comparable(field, getattr(audit, field))
        assert (list(frame)[: len(columns)], len(frame)) == (columns, len(old[field]))
