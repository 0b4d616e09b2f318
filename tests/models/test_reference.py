import pytest

from elbowroom.errors import BadValue, UserError
from elbowroom.models.gguf.file_names import is_model_name, quantisation_in
from elbowroom.models.hub.catalogue import catalogue
from elbowroom.models.hub.reference import Reference, parse_reference
from elbowroom.models.hub.repository_models import RemoteFile, matching, models_among


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" a/b.1-GGUF \n", ("a/b.1-GGUF",)),
        ("a/b:q4_k_m", ("a/b", "q4_k_m")),
        ("hf.co/a/b:latest", ("a/b",)),
        ("hf://a/b/m.gguf", ("a/b", "m.gguf")),
        ('"https://huggingface.co/a/b/"', ("a/b",)),
        ("https://huggingface.co/a/b/discussions/3#x", ("a/b",)),
        ("https://huggingface.co/a/b/tree/main/Q8_0", ("a/b", "Q8_0")),
        ("https://huggingface.co/a/b?show_file_info=m.gguf", ("a/b", "m.gguf")),
        ("HTTPS://hf.co/a/b/resolve/main/d/m%201.gguf?download=true", ("a/b", "d/m 1.gguf")),
        ("huggingface.co/a/b/blob/refs%2Fpr%2F1/m.gguf", ("a/b", "m.gguf", "refs/pr/1")),
        ("Qwen3.5-4B:Q8_0", ("unsloth/Qwen3.5-4B-GGUF", "Q8_0")),
    ],
)
def test_what_people_paste(text, expected):
    assert parse_reference(text) == Reference(*expected)


@pytest.mark.parametrize(
    "text", ["", "qwen", "../a", "a/..", "https://huggingface.co.example/a/b", "a b/c"]
)
def test_what_is_no_reference(text):
    with pytest.raises(BadValue):
        parse_reference(text)


def test_each_catalogue_entry_names_a_model_file():
    for entry in catalogue():
        assert parse_reference(entry.name) == Reference(entry.repository, entry.file)
        assert parse_reference(entry.repository).repository == entry.repository
        assert is_model_name(entry.file)
        assert quantisation_in(entry.file)


def offers(*names):
    return models_among("a/b", [RemoteFile("a/b", "main", name, 10, "") for name in names])


def test_a_repository_as_publishers_lay_it_out():
    found = offers(
        "README.md",
        "mmproj-F16.gguf",
        "m-imatrix.gguf",
        "imatrix_maker.gguf",
        "MTP/mtp-m-Q4_0.gguf",
        "m.i1-IQ2_XXS-imatrix.gguf",
        "m-UD-Q4_K_XL.gguf",
        "Q8_0/m-Q8_0-00001-of-00002.gguf",
        "Q8_0/m-Q8_0-00002-of-00002.gguf",
        "m-BF16-00001-of-00002.gguf",
        "small-q5_k_m.gguf",
        "large-q5_k_m.gguf",
    )
    assert {offer.label: offer.size for offer in found} == {
        "IQ2_XXS": 10,
        "UD-Q4_K_XL": 10,
        "Q8_0": 20,
        "small-q5_k_m": 10,
        "large-q5_k_m": 10,
    }
    for wanted, labels in {
        "q4_k_xl": ["UD-Q4_K_XL"],
        "Q8_0/m-Q8_0-00002-of-00002.gguf": ["Q8_0"],
        "Small-Q5_K_M.gguf": ["small-q5_k_m"],
        "Q5_K_M": ["large-q5_k_m", "small-q5_k_m"],
    }.items():
        assert [offer.label for offer in matching(found, wanted)] == labels
    with pytest.raises(UserError, match=r"no model called Q3_K\. It has .*Q8_0"):
        matching(found, "Q3_K")
    with pytest.raises(UserError, match="no whole GGUF"):
        offers("model.safetensors")
