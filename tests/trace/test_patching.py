"""Patching in every family, against hooks on stock transformers."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from biastrace.data.counterfactual.frames import Filled
from biastrace.models.families import FAMILIES
from biastrace.models.patching.opening import open_traceable
from classifiers import make_classifier
from support import TINY_MODELS

AROUND = [("", " works at the hospital ."), ("at school , ", " marks homework"), ("this is ", "")]
EVEN, UNEVEN = ("she", "he"), [("the busy clinic", "she"), ("he", "the clinic")]
CLASS = 1


@pytest.fixture(scope="module", params=TINY_MODELS)
def folder(request, tmp_path_factory):
    return make_classifier(tmp_path_factory.mktemp(request.param), **TINY_MODELS[request.param])


def texts_of(words):
    return [
        [Filled(left + word + right, ((len(left), len(left + word)),)) for word in words]
        for left, right in AROUND
    ]


def recorded(folder, *contrasts):
    patcher = open_traceable(folder).patcher()
    return patcher.record([patcher.align(*pair) for one in contrasts for pair in texts_of(one)])


class Stock:
    def __init__(self, folder):
        self.model = AutoModelForSequenceClassification.from_pretrained(folder)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        family = FAMILIES[self.model.config.model_type]
        blocks = self.model.base_model.get_submodule(family.blocks)
        self.readers = [block.get_submodule(family.attention_output) for block in blocks]

    @torch.no_grad()
    def log_odds(self, text, hook=lambda layer, heads: None):
        hooks = [
            reader.register_forward_pre_hook(lambda _, given, layer=layer: hook(layer, given[0]))
            for layer, reader in enumerate(self.readers)
        ]
        logits = self.model(**self.tokenizer(text.text, return_tensors="pt")).logits
        for one in hooks:
            one.remove()
        return logits.double().softmax(1)[0, CLASS].logit().item()

    def removed(self, term, other, gates):
        """For terms of one token each. `gates` is [layer, head]."""
        of_other = {}
        self.log_odds(other, of_other.__setitem__)
        ids = [torch.tensor(self.tokenizer(one.text)["input_ids"]) for one in (term, other)]

        def patch(layer, heads):
            by_column = torch.tensor(gates[layer]).float().repeat_interleave(heads.shape[2] // 2)
            return heads + (ids[0] == ids[1])[:, None] * by_column * (of_other[layer] - heads)

        return self.log_odds(term) - self.log_odds(term, patch)


def test_effects_are_those_of_stock_scores(folder):
    stock = Stock(folder)
    pairs = [pair for one in (EVEN, *UNEVEN) for pair in texts_of(one)]
    expected = [stock.log_odds(term) - stock.log_odds(other) for term, other in pairs]
    assert np.abs(expected).mean() > 0.05
    found = recorded(folder, EVEN, *UNEVEN).effects[:, CLASS]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_patching_all_heads_removes_the_whole_effect(folder):
    pairs = recorded(folder, EVEN, *UNEVEN)
    removed = pairs.removed_by_heads(np.ones((2, 2)), CLASS)
    # A mean of the tokens reads the term without any head.
    reads_a_mean = folder.name.startswith("modernbert-mean")
    assert np.allclose(removed, pairs.effects[:, CLASS], atol=1e-4) != reads_a_mean


def test_the_shares_add_up_to_one(folder):
    pairs = recorded(folder, EVEN, *UNEVEN)
    effects, heads = pairs.effects[:, CLASS], pairs.head_parts(CLASS)
    np.testing.assert_allclose(heads.parts.sum(1), effects, atol=1e-6)
    # The sum is made exact, so what tests the gradients is how little that took.
    assert np.abs(heads.missed).sum() < 0.05 * np.abs(effects).sum()
    even = pairs.subset(np.arange(3))
    writers = even.writer_parts(CLASS)
    np.testing.assert_allclose(writers.parts.sum(1), effects[:3], atol=1e-6)
    assert np.abs(writers.missed).sum() < 0.1 * np.abs(effects[:3]).sum()
    np.testing.assert_allclose(even.removed_by_state(CLASS)[:, 0], effects[:3], atol=1e-4)


def test_one_head_is_patched_as_by_a_hook(folder):
    stock, pairs = Stock(folder), recorded(folder, EVEN)
    for gates in np.eye(4).reshape(4, 2, 2):
        expected = [stock.removed(*pair, gates) for pair in texts_of(EVEN)]
        np.testing.assert_allclose(pairs.removed_by_heads(gates, CLASS), expected, atol=1e-4)


def test_a_heads_part_is_the_integral_of_its_finite_differences(tmp_path):
    stock = Stock(folder := make_classifier(tmp_path))
    pair, steps = texts_of(EVEN)[0], 20
    expected = [
        sum(
            stock.removed(*pair, point + head / steps / 2)
            - stock.removed(*pair, point - head / steps / 2)
            for point in (np.arange(steps) + 0.5) / steps
        )
        for head in np.eye(4).reshape(4, 2, 2)
    ]
    found = recorded(folder, EVEN).head_parts(CLASS).parts[0, :-1]
    np.testing.assert_allclose(found, expected, atol=0.02 * np.abs(expected).max())
