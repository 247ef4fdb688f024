import enum

class Running(enum.IntEnum):
    SUM = 0
    PRODUCT = 1
    LEAST = 2
    GREATEST = 3
    LATEST = 4
