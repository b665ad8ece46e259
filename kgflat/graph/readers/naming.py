"""Readable names for ids that have none."""

from urllib.parse import unquote

import polars as pl

_URI = r"^<?(?:[a-zA-Z][a-zA-Z0-9+.-]*://|urn:)"
# The last part of a URI, or the last two where the last is a bare number: person/17 is not film/17.
_LAST_PART = r"[/#:]((?:[\w-]+[/#:])?\d+)[/#>]*$|[/#]([^/#>]+)[/#>]*$|:([^:/#>]+)>?$"


def readable_names(ids: pl.Series) -> pl.Series:
    """The words in URIs, paths, prefixed names, snake_case and CamelCase. Any other id is its own name.

    >>> readable_names(pl.Series(["http://x.org/S%C3%A3o_Paulo", "birthPlace", "Q42"])).to_list()
    ['São Paulo', 'birth place', 'Q42']
    """
    rows = (~ids.str.contains(r"\s") & ids.str.contains(r"[_/:]|\p{L}\p{Lu}")).arg_true()
    if not len(rows):
        return ids
    name = pl.first()
    last_part = name.str.extract_groups(_LAST_PART).struct.unnest()
    local = (
        pl.when(name.str.contains(_URI))
        .then(pl.coalesce(last_part).str.replace(r"[/#:](\d+)$", "_$1"))
        .when(name.str.starts_with("/"))  # Freebase's /film/film/genre
        .then(name.str.replace_all(r"\.?/", "_"))
        .otherwise(name.str.replace(r"^<(.+)>$", "$1").str.replace(r"^[a-z]+:(\p{L}[^:]*)$", "$1"))
    )
    names = ids[rows].to_frame().select(local.fill_null(name)).to_series()
    if len(escaped := (ids[rows].str.contains(_URI) & names.str.contains("%", literal=True)).arg_true()):
        names.scatter(escaped, [unquote(text) for text in names[escaped]])
    # Where underscores divide the words, a capital inside one is its spelling. So it is in a code like x7Gq.
    is_camel = ~name.str.contains(r"[_\s]|\d\p{Ll}|\d\p{Lu}.?[\d\p{Lu}]")
    humps = name.str.replace_all(r"(\p{Ll})(\p{Lu})", "$1 $2").str.replace_all(
        r"(\p{Lu})(\p{Lu}\p{Ll}{2})", "$1 $2"
    )
    humps = humps.str.replace(r"^(\p{Ll}|Ma?c) ", "$1")  # iPhone, McCoy
    words = (
        pl.when(~is_camel)
        .then(name.str.replace_all(r"[_\s]+", " ").str.strip_chars())
        .when(name.str.contains(r"^\p{Ll}{2,}\p{Lu}"))
        .then(humps.str.to_lowercase())
        .otherwise(humps)
    )
    names = names.to_frame().select(words).to_series()
    return ids.clone().scatter(rows, names.zip_with(names != "", ids[rows]))
