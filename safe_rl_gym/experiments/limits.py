"""Limits far above real use, so that a slip of the finger is refused at once."""

MAX_STEPS = 10_000_000
MAX_EPISODES = 1_000_000
MAX_EPISODE_STEPS = 100_000
MAX_EVALUATION_EPISODES = 10_000
MAX_SEEDS = 10_000
MAX_JOBS = 1_024
MAX_INPUT_BYTES = 1_000_000
MAX_LOG_BYTES = 50_000_000
MAX_RESULT_BYTES = 500_000_000
MAX_COST = 1e100  # so that sums and squares of costs stay finite
WORKER_TIMEOUT = 30  # seconds for which a cluster may have no workers, by default
