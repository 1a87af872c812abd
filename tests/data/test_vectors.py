import gzip

import pytest
from safetensors.numpy import load_file
from transformers import AutoTokenizer

from biastrace.core.errors import UserError
from biastrace.data.vectors import embedding_vectors, read_vectors

LINES = "Cat 9 9 \ncat 1 2 \nCAT 8 8 \nCitta\u0300 3 4 \ncat\xa0nap 7 7 \ncat 6 6 \n"
FILES = {
    "header": f"6 2\n{LINES}".encode(),
    "no header": LINES.encode(),
    "gzip": gzip.compress(f"6 2\n{LINES}".encode()),
    "windows": f"6 2\n{LINES}".replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": LINES.replace(" ", "\t").encode(),
}
DAMAGED = {
    "cut within a line": b"2 2\ndog 1 2\ncat 1",
    "not a number": b"1 2\ncat nan 1\n",
    "decimal comma": b"1 2\ncat 0,5 1\n",
    "binary": b"\xba\x16\x4f\x2f\x0c\x00",
    "cut gzip": FILES["gzip"][:-12],
}


@pytest.mark.parametrize("name", FILES)
def test_the_exact_word_wins_over_other_spellings(tmp_path, name):
    (tmp_path / "words").write_bytes(FILES[name])
    found = read_vectors(tmp_path / "words", {"cat", "città", "6", "gnu"})
    assert {word: list(found[word]) for word in found} == {"cat": [1, 2], "città": [3, 4]}


@pytest.mark.parametrize("name", DAMAGED)
def test_damaged_files_are_refused(tmp_path, name):
    (tmp_path / "words.vec").write_bytes(DAMAGED[name])
    with pytest.raises(UserError, match=r"words\.vec"):
        read_vectors(tmp_path / "words.vec", {"cat"})


def test_embeddings_average_pieces_and_leave_unknown_words_out(tiny_bert):
    table = load_file(tiny_bert / "model.safetensors")["bert.embeddings.word_embeddings.weight"]
    pieces = AutoTokenizer.from_pretrained(tiny_bert).convert_tokens_to_ids(["ward", "##s"])
    found = embedding_vectors(tiny_bert, {"wards", "gnu"})
    assert list(found) == ["wards"]
    assert found["wards"] == pytest.approx(table[pieces].mean(0), abs=1e-7)
