def describe(*a): return ""
