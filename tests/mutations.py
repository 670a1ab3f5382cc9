"""Damaged and pasted copies of a text, for the tests of every parser."""

import re

from hypothesis import strategies as st

PASTES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "prompts": lambda text: f"(base) ada@login-1:~/jobs$ cat it\n{text}\n[ada@login-1 jobs]$ \n",
    "colours": lambda text: "".join(f"\x1b[1;32m{line}\x1b[0m\x1b[K\n" for line in text.splitlines()),
    "spaces for tabs": lambda text: text.expandtabs(),
    "indented": lambda text: "".join(f"    {line}  \n" for line in text.splitlines()),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "fenced": lambda text: f"Here is our file\n\n```text\n{text}```\n",
}

_WORDS = (
    *(
        "",
        "0",
        "-1",
        "1",
        "2",
        "0.0",
        "1e999",
        "1e-320",
        "nan",
        "9" * 17,
        "9" * 5000,
        "²",
        "٣",
        "1.2.3",
        "null",
    ),
    *(
        "\n",
        "\0",
        " ",
        ",",
        '"',
        "[",
        "]",
        "[]",
        "{}",
        "<",
        "=",
        ":",
        "#",
        "\\",
        "*",
        "&a",
        "!!",
        "true",
        "\x85",
    ),
)


@st.composite
def mutated(draw, text):
    """The text with a few words replaced, lines repeated or dropped, or its end cut off, as bytes."""
    rng = draw(st.randoms(use_true_random=True))
    for _ in range(rng.randint(1, 3)):
        pattern = rng.choice([r"[\w.]+|\W"] * 2 + [r"[0-9.]+|[^0-9.]+", r".*\n|.+"])
        parts = re.findall(pattern, text) or [""]
        parts[rng.randrange(len(parts))] = rng.choice([rng.choice(_WORDS), rng.choice(parts), ""])
        text = "".join(parts)
    return text.encode()[: rng.choice([None] * 9 + [rng.randrange(len(text) + 1)])]
