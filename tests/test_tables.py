"""Users' text stays text in tables."""

from xml.etree import ElementTree

from kgflat.tables import html_table


def test_an_html_table_shows_markup_as_text():
    markup = "<img src=x onerror=alert(1)> &amp;"
    table = ElementTree.fromstring(html_table([markup, "Score"], iter([(markup, -0.25), (None, 1200)])))
    cells = [[cell.text for cell in row] for row in table.iter("tr")]
    assert cells == [[markup, "Score"], [markup, "-0.2500"], [None, "1200"]]
