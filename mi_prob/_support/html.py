"""What a notebook shows for the library's objects."""

from html import escape

import pandas as pd


def card(title: str, *parts: str | pd.DataFrame) -> str:
    """A heading over paragraphs and tables. All text is escaped, since names come from users' files."""
    body = [
        f"<p>{escape(part)}</p>"
        if isinstance(part, str)
        else part.to_html(border=0, float_format="{:.4g}".format, na_rep="")
        for part in parts
    ]
    return f"<div><p><strong>{escape(title)}</strong></p>{''.join(body)}</div>"
