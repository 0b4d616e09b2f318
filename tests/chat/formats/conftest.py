from functools import cache

import pytest

from tests.support.families import FAMILIES
from tests.support.replies import Reader
from tests.support.scripted import scripted

# Tokens that run across the edges of markers and values.
WORDS = [">x", ">\n", "\n<", "</", '{"', '":', '"}', ', "', "true", "12", "></think>", "></think>1"]


@pytest.fixture(scope="session")
def reader_for(tmp_path_factory):
    @cache
    def reader(name, template=None):
        family, path = FAMILIES[name], tmp_path_factory.mktemp("formats") / "model.gguf"
        tokens = family.tokens | {"words": WORDS}
        return Reader(
            scripted(path, family.template, tokens, tokens["eos"]), template or family.template
        )

    return reader
