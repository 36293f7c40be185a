"""The largest problem. Native records have room for it."""

MAX_STATES = 24
MAX_ACTIONS = 12
MAX_CHOICES = 256  # discrete actions
MAX_PARAMETERS = 32
MAX_CONSTRAINTS = 100  # rows of C x <= d
MAX_FENCES = 256  # values of constraints(x, u, p)
MAX_SIGNALS = 8
MAX_DRIVES = 16  # terms of the context and the time in the equations
MAX_CONTEXT = 4096  # numbers
MAX_READINGS = 24
MAX_DELAY = 100  # steps
MAX_LOOP = 36  # states, with a backup's estimate of them and its last action

MAX_MIXES = 4  # sums of actions that get a radius of their own; see `find_mixes`
MAX_POINT = MAX_STATES + MAX_ACTIONS  # z = [state, action]
MAX_INPUTS = MAX_POINT + MAX_PARAMETERS + MAX_SIGNALS + MAX_DRIVES
MAX_LIMITS = MAX_POINT + MAX_CONSTRAINTS
