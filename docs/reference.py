"""An MkDocs hook that fills the reference with the public API's signatures and docstrings.

It reads the live objects, because many are made at import time or share a name with their file.
"""

import inspect
import itertools
import re

from tests.public_api import public_objects, signature_text


def description(x):
    """The docstring, with a list of arguments as a Markdown list."""
    text, _, arguments = (inspect.getdoc(x) or "").partition("\nArgs:\n")
    return text + "\n" + re.sub(r"(?m)^    (\*{0,2}\w+):", r"- `\1`:", arguments)


def entry(item):
    """What is said of an object. Neighbours with the same entry, such as aliases, share it."""
    _, x = item
    is_value = not callable(x) and type(x).__module__ == "builtins" and not hasattr(x, "__get__")
    return signature_text(x), "" if is_value else description(x)


def sections():
    by_owner = {}
    for path, x in public_objects().items():
        owner, _, name = f"tensorlib.{path}".rpartition(".")
        if not inspect.ismodule(x):
            by_owner.setdefault(owner, []).append((name, x))
    for owner in sorted(by_owner, key=str.lower):
        yield f"## {owner}"
        for (signature, text), items in itertools.groupby(by_owner[owner], key=entry):
            names = ", ".join(f"**`{name}`**" for name, _ in items)
            yield f"{names}{signature and f'`{signature}`'}\n\n{text}\n\n---"


def on_page_markdown(markdown, page, **_):
    return "\n\n".join([markdown, *sections()]) if page.file.name == "reference" else markdown
