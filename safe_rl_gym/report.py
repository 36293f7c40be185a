def describe(*a):
    return ""
