"""Noticing that corrections swing to and fro while the wanted action does not."""

from safe_rl_gym.numerics.arrays import Array

_SWING = 0.04  # in half-ranges of the action
_REVERSALS = 2


class Chatter:
    """A long horizon lets a plan put off its way back, so a plant pressed against a limit can rattle there.

    One step ahead there is no such freedom, and the backup's damping takes over. So once `detected`, the
    search shortens its horizon and stays near the backup, until the corrections end.
    """

    def __init__(self, half_ranges: Array) -> None:
        self._half = half_ranges
        self.reset()

    def reset(self) -> None:
        self._last: tuple[Array, Array] | None = None
        self._swing: Array | None = None
        self._reversals = 0

    def detected(self, wanted: Array) -> bool:
        """Whether corrections have swung, and about the same action is still wanted."""
        if self._last is None or self._reversals < _REVERSALS:
            return False
        return bool((abs(wanted - self._last[0]) <= _SWING * self._half).all())

    def record_correction(self, wanted: Array, applied: Array) -> None:
        if self._last is not None and not self.detected(wanted):
            asked = (wanted - self._last[0]) / self._half
            swing = (applied - self._last[1]) / self._half
            if 4 * asked.dot(asked) > swing.dot(swing) + _SWING**2:
                self._reversals = 0
            elif self._swing is not None and swing.dot(self._swing) < -(_SWING**2):
                self._reversals += 1
            self._swing = swing
        self._last = wanted, applied
