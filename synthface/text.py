"""Users' text, such as file names, made safe for where it is shown."""

_FORMULA_STARTS = ("=", "+", "-", "@")


def spreadsheet_safe(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    Text that starts with an apostrophe gets one too, so removing one always gives the text back.
    """
    risky = text.startswith(("'", "\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if risky else text


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, which could rewrite a terminal line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
