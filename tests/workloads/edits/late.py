"""Is first imported while backward is traced."""

from constants import LATE


def slope():
    return LATE
