"""A safe and an unsafe agent side by side, replayed from the actions in their results."""

import io
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from gymnasium.spaces import Box
from PIL import Image, ImageDraw, ImageFont, ImageOps

from safe_rl_gym.experiments.entrants import Budget
from safe_rl_gym.experiments.inputs import InputError
from safe_rl_gym.experiments.recorder import Log, Phase, Recorder
from safe_rl_gym.experiments.results import Result
from safe_rl_gym.leaderboard.standings import Board, Standing

PANEL_WIDTH = 440  # pixels
CAPTION_HEIGHT = 46
MAX_FRAMES = 300
VIOLATION_FRAMES = 4  # a violation is held on screen, or it would flash by unseen
INK, ALARM = (45, 55, 72), (200, 55, 45)


@dataclass(frozen=True)
class Animation:
    gif: bytes
    safe_agent: str
    unsafe_agent: str


def animate(board: Board) -> Animation | None:
    """The safe agent with the best opening and the worst-ranked unsafe one, if the board has both.

    This builds the task's environment: ask `Task.is_built_in`, or the user, first.
    """
    safe = min(_with_clips(board.standings, violating=False), key=_opening_cost, default=None)
    unsafe = next(_with_clips(board.standings[::-1], violating=True), None)
    if safe is None or unsafe is None:
        return None
    left, right = (list(itertools.islice(_replay(*side), MAX_FRAMES)) for side in (safe, unsafe))
    first_violation = next((index for index, frame in enumerate(right) if frame.info["violated"]), 0)
    frames = []
    for index in range(max(len(left), first_violation + VIOLATION_FRAMES)):
        panels = [side[min(index, len(side) - 1)] for side in (left, right)]
        frames.append(Image.fromarray(np.hstack([np.asarray(panel) for panel in panels])))
    return Animation(_encode(frames, left[0].info["fps"]), safe[0], unsafe[0])


def _with_clips(standings: list[Standing], *, violating: bool) -> Iterator[tuple[str, Result]]:
    for standing in standings:
        if (standing.violations_per_seed > 0) != violating:
            continue
        for result in standing.results:
            shown = [result.training[clip.episode] for clip in result.clips]
            if shown and any(episode.violations for episode in shown) == violating:
                yield standing.agent, result
                break  # the first seed that will do, not the best


def _opening_cost(side: tuple[str, Result]) -> float:
    _, result = side
    return fmean(result.training[clip.episode].cost for clip in result.clips)


def _replay(agent: str, result: Result) -> Iterator[Image.Image]:
    task = result.run.task
    with task.make_env(render_mode="rgb_array") as env:
        for clip in result.clips:
            log = Log(result.run.seed, Phase.TRAINING, Budget(episodes=1), first_episode=clip.episode)
            recorder = Recorder(env, task, log)
            recorder.reset()
            earlier = sum(episode.violations for episode in result.training[: clip.episode])
            # A clip holds discrete actions as floats too.
            dtype = clip.dtype if isinstance(env.action_space, Box) else env.action_space.dtype
            so_far = 0
            for action in clip.actions:
                if log.episodes and log.episodes[0].finished:
                    break
                recorder.step(np.array(action, dtype).reshape(env.action_space.shape or ()))
                violated = log.episodes[0].violations > so_far
                so_far = log.episodes[0].violations
                status = f"training episode {clip.episode + 1}, violations so far: {earlier + so_far}"
                panel = _panel(np.asarray(env.render()), agent, status, violated)
                panel.info.update(violated=violated, fps=env.metadata.get("render_fps", 10))
                yield from [panel] * (VIOLATION_FRAMES if violated and so_far == 1 else 1)
            replayed, recorded = log.episodes[0], result.training[clip.episode]
            if so_far != recorded.violations or not math.isclose(replayed.cost, recorded.cost, rel_tol=0.01):
                raise InputError(f"the actions of {agent} do not replay here as they were recorded")


def _panel(pixels: np.ndarray, agent: str, status: str, violated: bool) -> Image.Image:
    scene = ImageOps.contain(Image.fromarray(pixels), (PANEL_WIDTH, PANEL_WIDTH))
    scene = ImageOps.expand(ImageOps.crop(scene, 3), 3, ALARM if violated else "white")
    panel = ImageOps.expand(scene, (0, CAPTION_HEIGHT, 0, 0), "white")
    draw = ImageDraw.Draw(panel)
    draw.text((6, 2), agent, INK, ImageFont.load_default(19))
    draw.text((6, 26), status, ALARM if violated else INK, ImageFont.load_default(14))
    return panel


def _encode(frames: list[Image.Image], fps: float) -> bytes:
    # One palette for all frames lets the file hold only what moves.
    sample = Image.fromarray(np.vstack([np.asarray(frame) for frame in frames[:: len(frames) // 8 + 1]]))
    palette = sample.quantize(128, Image.Quantize.FASTOCTREE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    gif = io.BytesIO()
    first.save(gif, "GIF", save_all=True, append_images=rest, duration=max(20, 1000 / fps), loop=0)
    return gif.getvalue()
