import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhook.model.text import hide_password, printable, shell_word


def test_escapes_are_spelled_out():
    assert printable("a\x1b[2J\n\u202eb \u00e9") == "a\\x1b[2J\\n\\u202eb \u00e9"


@given(st.text())
def test_a_shell_word_is_one_printable_word(text):
    assert shlex.split(shell_word(text)) == [printable(text)]
    assert shell_word(text).isprintable()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ann:hunter2@r.test/app", "ann:***@r.test/app"),
        ('Get "https://ann:hunter2@r.test/v2/"', 'Get "https://ann:***@r.test/v2/"'),
        ("app:1@sha256:" + "a" * 64, "app:1@sha256:" + "a" * 64),
    ],
)
def test_passwords_in_names_are_hidden(text, shown):
    assert hide_password(text) == shown
