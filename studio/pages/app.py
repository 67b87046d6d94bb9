"""The frame around every page."""

from studio.pages import theme
from studio.pages.widgets import markup


def main() -> None:
    theme.apply()
    markup.title("Modelport")
