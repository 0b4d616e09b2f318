"""Seeded text with the shape of real chats: common and rare words, code, lists and tables."""

import argparse
import inspect
import itertools
import random
import re

CHARACTERS_A_TOKEN = 4
_COMMON = "the of and to a in is that it for you with as this on are be can function model"


class Writer:
    def __init__(self, seed=1):
        self.random = random.Random(seed)
        letters = "eeeettaaooiinnsshrrdlcumwfgypbvk"
        rare = ("".join(self.random.choices(letters, k=4 + n % 6)) for n in range(30_000))
        self.vocabulary = [*_COMMON.split(), *rare]
        ranks = range(1, len(self.vocabulary) + 1)
        self._zipf = list(itertools.accumulate(1 / rank for rank in ranks))
        self._code = re.sub("```", "", inspect.getsource(argparse)).splitlines()

    def words(self, count):
        return " ".join(self.random.choices(self.vocabulary, cum_weights=self._zipf, k=count))

    def sentence(self):
        words = self.words
        return f"{words(6).capitalize()} **{words(2)}** {words(5)} `{words(1)}` {words(4)}."

    def code_lines(self, count):
        start = self.random.randrange(len(self._code) - count)
        return "\n".join(self._code[start : start + count]) + "\n"

    def table_row(self):
        return f"| {self.words(2)} | {self.words(5)} | {self.random.randrange(999)} |\n"

    def section(self):
        paragraph = " ".join(self.sentence() for _ in range(3))
        items = "".join(f"- {self.sentence()}\n" for _ in range(3))
        rows = "".join(self.table_row() for _ in range(3))
        return (
            f"## {self.words(3)}\n\n{paragraph}\n\n```python\n{self.code_lines(20)}```\n\n"
            f"{items}\n| A | B | C |\n|---|---|--:|\n{rows}\n"
        )

    def formula(self):
        """No two are alike, so each has to be typeset."""
        a, b = self.random.randrange(10**4), self.random.randrange(10**4)
        return self.random.choice(
            [
                rf"So $x_{{{a}}}^2 \le \sqrt{{{b} y}}$ holds.",
                rf"With \(\alpha = \frac{{{a}}}{{{b}}}\) it follows.",
                f"$$\n\\sum_{{i=1}}^{{{a}}} \\frac{{(x_i - \\mu)^2}}{{{b} \\sigma^2}}\n$$",
                f"\\[\n\\begin{{bmatrix}} {a} & b \\\\\n- c & {b} \\end{{bmatrix}}\n\\]",
            ]
        )

    def maths(self):
        """A hundred tokens with one formula."""
        formula = f"\n\n{self.formula()}\n\n"
        return self.words(100)[: 100 * CHARACTERS_A_TOKEN - len(formula)] + formula

    def reply(self, shape, tokens):
        start, more = {
            "prose and code": ("", self.section),
            "one code block": ("```python\n", lambda: self.code_lines(200)),
            "one paragraph": ("", lambda: self.sentence() + " "),
            "formulas": ("", self.maths),
            "one table": ("| A | B | C |\n|---|---|--:|\n", self.table_row),
        }[shape]
        parts, length = [start], 0
        while length < tokens * CHARACTERS_A_TOKEN:
            parts.append(more())
            length += len(parts[-1])
        return "".join(parts)[: tokens * CHARACTERS_A_TOKEN]
