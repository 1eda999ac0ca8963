def enable() -> None:
    pass


def enable_if_asked() -> None:
    pass
