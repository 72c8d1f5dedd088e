import numpy as np


def reads_only_english(b):
    return False


def foreign(b, texts):
    return [""] * len(texts)


def check_collection(b, t):
    pass


def unread_languages(b, t):
    return [""] * len(t)


def mark_unread(b, t):
    return np.zeros(len(t), bool)
