import constants


def slope():
    return constants.HELPED


def unused():
    return 0.1


class Schedule:
    def __init__(self):
        self.steps = {"first": 30.0}

    def slope(self):
        return self.steps["first"]


SCHEDULE = Schedule()
