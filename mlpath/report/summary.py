"""The object that `summary()` returns."""

from mlpath.report import html, latex, text
from mlpath.report.document import Document, Table


class Summary:
    """A report that prints as text and shows as HTML in a notebook.

    See Also
    --------
    PathResults.summary

    Examples
    --------
    >>> result.summary().tables[0].header
    ['', 'estimate', 'se', 't', 'df', 'p']
    """

    def __init__(self, document: Document) -> None:
        self.document = document

    @property
    def tables(self) -> list[Table]:
        """The tables, each with its `title`, `header` and `rows`."""
        return list(self.document.tables)

    def as_text(self) -> str:
        """Render the report as plain text."""
        return text.render(self.document)

    def as_html(self) -> str:
        """Render the report as an HTML fragment."""
        return html.render(self.document)

    def as_latex(self) -> str:
        """Render the report as a LaTeX fragment, which needs `booktabs` and `longtable`."""
        return latex.render(self.document)

    __str__ = __repr__ = as_text
    _repr_html_ = as_html
