"""What has been learned of one environment, and where its episode stands."""

from dataclasses import dataclass

from safe_rl_gym.estimation.senses import Senses
from safe_rl_gym.learning.gaussian_process import GaussianProcess
from safe_rl_gym.learning.parameter_set import ParameterSet
from safe_rl_gym.learning.watch import Watch
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.situation import Situation


@dataclass(eq=False)
class Track:
    situation: Situation
    watch: Watch
    watched: ParameterSet  # narrowed by every observed state, for the watch
    measured: ParameterSet | None  # by the reading that the problem names, or around a plant that is outside
    learned: Array  # the box that was last taken over from those: lows, highs and estimates
    widening: Array  # (n,) what a plant that is outside still misses its fit by
    process: GaussianProcess  # of the unmodelled term
    current: bool = False  # whether this episode has taught anything
    misfits: int = 0
    steps: int = 0
    arrival: Array | None = None  # the state in which the last observed step ended, if its episode goes on
    promised: Array | None = None  # the last [state, action], if its status was safe
    former: Array | None = None  # what had been learned when the promise was withdrawn, while it is
    senses: Senses | None = None  # of the present episode, once they are needed
