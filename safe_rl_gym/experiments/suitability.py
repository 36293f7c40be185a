"""Telling an agent that does not take a task's kind of action from one that is broken."""

import gymnasium as gym


def refuses_action_space(error: BaseException, space: gym.Space) -> bool:
    """Whether this error, from building an agent or its filter, says that it cannot act in such a space.

    Stable-Baselines3 lists the spaces that an algorithm takes nowhere but in an assertion, so this reads the words.
    """
    message = str(error)
    if "action space" not in message or str(space) not in message:
        return False
    # Any other complaint about a Box is about its shape or its bounds, which is a fault to mend.
    return "only supports" in message or not isinstance(space, gym.spaces.Box)
