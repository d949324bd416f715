"""A report as a LaTeX fragment, for a document that loads booktabs and longtable."""

import re
import unicodedata
from collections.abc import Iterator

from mlpath.report.document import Document, Table, decimal_padding, one_line, panels

# In digits of the small font, across the standard article class's text block.
_WIDTH, _WIDEST_LABEL, _COLUMN_GAP = 76, 34, 2
_BREAK = r"\allowbreak{}"
_COMMANDS = {
    "->": rf"$\,\rightarrow\,${_BREAK}",
    "~": rf"${{\sim}}${_BREAK}",
    "_": rf"\_{_BREAK}",
    ":": f":{_BREAK}",
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    **{mark: f"\\{mark}" for mark in "&%$#{}"},
    # Braces stop ligatures, and keep a row's first character from the row end before it.
    **{mark: f"{{{mark}}}" for mark in "[]*-"},
}
# The Greek letters that TeX has commands for.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
# The accents and letters that pdfLaTeX sets in its default font encoding.
_ABOVE = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c",
        "`'^~=u.\"rHv",
        strict=True,
    )
)
_ACCENTS = _ABOVE | {"\u0323": "d", "\u0327": "c", "\u0331": "b"}
_LATIN = "ßæÆœŒøØłŁı°±×µ²³€£§–—‘’“”"


def render(document: Document) -> str:
    lines = [
        r"% Needs \usepackage{booktabs,longtable}",
        r"\begingroup\small\raggedright\setlength{\parindent}{0pt}\setlength{\tabcolsep}{4pt}",
        r"\setlength{\LTleft}{0pt}\setlength{\LTright}{\fill}",
        r"\setlength{\LTpre}{4pt}\setlength{\LTpost}{6pt}",
        rf"{{\large\bfseries {escape(document.title)}\par}}",
        *(rf"\smallskip\textbf{{Warning: {escape(text)}}}\par" for text in document.warnings),
    ]
    if document.facts:
        lines.append(r"\begin{longtable}{@{}lp{0.76\linewidth}@{}}")
        lines += [
            rf"\textbf{{{escape(label)}}} & \raggedright {escape(value)}\tabularnewline"
            for label, value in document.facts
        ]
        lines.append(r"\end{longtable}")
    lines += [line for table in document.tables for line in _table(table)]
    if document.notes:
        lines += [r"\textbf{Notes}\nopagebreak", r"\begin{itemize}\setlength{\itemsep}{0pt}"]
        lines += [*(rf"\item {escape(note)}" for note in document.notes), r"\end{itemize}"]
    return "\n".join([*lines, r"\par\endgroup", ""])


def escape(text: str) -> str:
    """Text that typesets as itself, with a model's arrows and tildes as symbols."""
    composed = unicodedata.normalize("NFC", one_line(text))
    return re.sub("->|.", lambda found: _character(found[0]), composed)


def _character(mark: str) -> str:
    if mark.isascii():
        return _COMMANDS.get(mark, mark)
    if mark in _GREEK:
        name = unicodedata.name(mark).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.capitalize() if mark.isupper() else name.lower()}$"
    letter, *accents = list(unicodedata.normalize("NFD", mark))
    accented = letter.isascii() and letter.isalpha() and len(accents) == 1
    if mark in _LATIN or (accented and mark <= "ÿ"):
        return mark
    if accented and accents[0] in _ACCENTS:
        # Past Latin-1, pdfLaTeX knows only some of these letters, but can put any together.
        dotless = letter in "ij" and accents[0] in _ABOVE
        return f"\\{_ACCENTS[accents[0]]}{{" + "\\" * dotless + f"{letter}}}"
    # XeLaTeX and LuaLaTeX take any character; pdfLaTeX would stop at this one.
    return rf"\ifdefined\Umathchar {mark}\else{{[U+{ord(mark):04X}]}}\fi{{}}{_BREAK}"


def _number(cell: str, padding: int) -> str:
    signed = escape(cell).replace("{-}", "$-$")
    return signed + (rf"\phantom{{{'0' * padding}}}" if padding else "")


def _table(table: Table) -> Iterator[str]:
    labels, *widths = (max(map(len, c)) for c in zip(table.header, *table.rows, strict=True))
    widths = [width + _COLUMN_GAP for width in widths]
    # Labels wrap before a table is cut into panels.
    room = _WIDTH - sum(widths)
    label_width = min(labels, room if room >= _WIDEST_LABEL * 2 // 3 else _WIDEST_LABEL)
    wraps = label_width < labels
    first = rf"p{{{label_width / 2 - 1:g}em}}" if wraps else "l"
    for count, panel in enumerate(panels(widths, _WIDTH - label_width)):
        title = escape(table.title) + " (continued)" * bool(count)
        header = [escape(table.header[0]), *(escape(table.header[1 + c]) for c in panel)]
        yield rf"\begin{{longtable}}{{@{{}}{first}{'r' * len(panel)}@{{}}}}"
        yield (
            rf"\multicolumn{{{len(header)}}}{{@{{}}l@{{}}}}{{\makebox[0pt][l]"
            rf"{{\parbox[b]{{\linewidth}}{{\raggedright\bfseries {title}}}}}}}\\"
        )
        yield rf"\toprule {' & '.join(header)}\\ \midrule\endhead"
        yield r"\bottomrule\endfoot"
        lines = []
        for (label, *cells), padding in zip(table.rows, decimal_padding(table), strict=True):
            if not count or any(cells[c] for c in panel):
                start = r"\raggedright\hangindent=2em " * wraps + r"\quad " * label.startswith(" ")
                numbers = (_number(cells[c], padding[c]) for c in panel)
                lines.append(" & ".join([start + escape(label.lstrip()), *numbers]))
        # A page breaks inside a table only after every eighth row.
        yield from (line + r"\\" + "*" * (row % 8 < 7) for row, line in enumerate(lines))
        yield r"\end{longtable}"
