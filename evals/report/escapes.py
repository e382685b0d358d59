"""Model output and users' text, made inert for each format. HTML is escaped by Jinja."""

import re
import unicodedata

_MARKDOWN = re.compile(
    r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[a-z]\w*:)|(?<=www)\.", re.I
)
_MARKDOWN_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=](?:[-= ]|$)))")
_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?")
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the \\ that ends a row, these two would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
    "∞": r"$\infty$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "→": r"$\rightarrow$",
}


def visible(text: str) -> str:
    """Spell out control characters, which break XML, drive terminals or reverse the text."""
    return "".join(
        character.encode("unicode_escape").decode()
        if character != "\n" and unicodedata.category(character) in ("Cc", "Cf", "Cs", "Cn")
        else character
        for character in text
    )


def one_line(text: str) -> str:
    return " ".join(visible(text).splitlines())


def markdown(text: str) -> str:
    """Escape text for a heading, a paragraph or a table cell."""
    text = _MARKDOWN.sub(r"\\\g<0>", one_line(text).strip())
    # No tag begins with a space, so "p < 0.01" can stay readable.
    text = re.sub("<(?! )", "&lt;", text.replace("&", "&amp;")).replace(">", "&gt;")
    return _MARKDOWN_BLOCK.sub(r"\1\\", text)


def markdown_block(text: str) -> str:
    """Fence text in with more backticks than it has in a row."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{visible(text)}\n{fence}"


def csv_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = visible(text)
    bare = unicodedata.normalize("NFKC", text).strip()
    runs = bare.startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(bare)
    return "'" + text if runs else text


def latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in one_line(text))
