import re

import pytest

from elbowroom.chat.maths.typesetting import typeset


@pytest.mark.parametrize(
    "tex",
    [
        r"\begin{cases} x & \text{if } x \geq 0 \\ -x & \text{non-zero} \end{cases}",
        r"\begin{aligned} a &= 1 \\[2pt] b &= 2 \\ \end{aligned}",
        r"\begin{equation} a = b \tag{1} \end{equation}",
        r"\left(\begin{array}{cc|c} 1 & 2 & 3 \end{array}\right)",
        r"\color{red}{\mathbb{R}} \mathbf{v} \cdot \vec{w}",
        r"\operatorname{softmax}\left(\frac{QK^T}{\sqrt{d_k}}\right)",
        r"\hat{y} \ne f'(x)",
        r"\underbrace{a + b}_{c}",
        r"9.8\,\mathrm{m/s^2}",
        r"5~\text{kg} + 2 \mathrm{~N} + a,~b + \text{Cl}^- + x_\alpha + a_nx^n",
        r"\binom{\frac{1}{2}}{k}",
        r"\text{5\% of \$3}",
    ],
)
def test_common_tex_is_drawn_with_shapes_only(tex):
    svg, width, ascent, _ = typeset(f"$${tex}$$")
    assert width > 1 and ascent > 0.4
    assert set(re.findall(r"<(\w+)", svg)) <= {"svg", "g", "path", "rect"}


@pytest.mark.parametrize(
    "tex",
    [
        r"\nosuch{x}",
        r"\text{a \nosuch b}",
        r"\begin{nosuch} a \end{nosuch}",
        r"\text{速度}",
        r"{a + b",
        *("10^23", "2^0.5", "x^-1", "e^-x", "e^(2x)", "v_max"),
        *("X ~ N(0, 1)", "X~N(0, 1)", "3~5", r"n = ~5"),
        r"\href{file:///a.png}{b}",
        r"\includegraphics{a.png}",
        r"\text{<image href='a.png'/>} x",
        r"a \hspace{9999em} b",
    ],
)
def test_what_would_be_drawn_wrongly_or_in_part_is_not_drawn(tex):
    assert typeset(f"${tex}$") is None


@pytest.mark.parametrize(
    ("tex", "same"),
    [
        ("5% + 1", r"5\% + 1"),
        ("|a||b|", "|a| |b|"),
        ("a * b", r"a \ast b"),
        ("n != 1", r"n \ne 1"),
        ("n!=1", "n! = 1"),
    ],
)
def test_what_models_mean_is_drawn(tex, same):
    assert typeset(f"${tex}$")[0] == typeset(f"${same}$")[0]


def test_the_lines_of_an_array_are_drawn():
    plain = r"$$\begin{array}{cc} 1 & 2 \\ 3 & 4 \end{array}$$"
    ruled = plain.replace("cc", "c|c").replace(" 3", r" \hline 3")
    assert typeset(ruled)[0].count("<rect") == typeset(plain)[0].count("<rect") + 2
