"""Drawing in metres, with y upwards. Only rendering imports this module, and with it pygame."""

import math
import os

import numpy as np

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

Point = tuple[float, float]

WIDTH, HEIGHT = 800, 400  # pixels
_OVERSAMPLING = 2  # drawing large and shrinking smooths the edges
_BACKGROUND = (250, 250, 247)
_FORBIDDEN = (246, 218, 214)
_LIMIT = (200, 55, 45)
_GOAL = (30, 150, 85)
_BODY = (45, 55, 72)
_POLE = (35, 110, 200)


def _lettering(text: str) -> pygame.Surface:
    pygame.font.init()
    return pygame.font.Font(None, 36).render(text, True, _BODY)


class Canvas:
    """One picture, to be returned as an array or shown in a window."""

    def __init__(self) -> None:
        self._surface = pygame.Surface((WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING))
        self._window: pygame.Window | None = None
        self._clock = pygame.time.Clock()
        self._centre: Point = (0.0, 0.0)
        self._width = 1.0

    def begin(self, centre: Point, width: float) -> None:
        """Clear the picture and aim it at `centre`, showing `width` metres."""
        self._centre, self._width = centre, width
        self._surface.fill(_BACKGROUND)

    def forbid(
        self,
        x_below: float = -math.inf,
        x_above: float = math.inf,
        y_below: float = -math.inf,
        y_above: float = math.inf,
    ) -> None:
        """Shade everything outside a box and outline the box."""
        frame = self._surface.get_rect().inflate(20, 20)  # so that edges out of view stay out of view
        left, top = np.clip(self._pixel((x_below, y_above)), frame.topleft, frame.bottomright).tolist()
        right, bottom = np.clip(self._pixel((x_above, y_below)), frame.topleft, frame.bottomright).tolist()
        for outside in (
            (0, 0, left, frame.height),
            (right, 0, frame.width, frame.height),
            (0, 0, frame.width, top),
            (0, bottom, frame.width, frame.height),
        ):
            self._surface.fill(_FORBIDDEN, outside)
        pygame.draw.rect(self._surface, _LIMIT, (left, top, right - left, bottom - top), width=4)

    def forbid_angles(self, pivot: Point, beyond: float) -> None:
        """Shade the directions from `pivot` that lie between `beyond` radians from upright and level."""
        for side in (-1, 1):
            edge, level = (self.tip(pivot, side * angle, self._width) for angle in (beyond, math.pi / 2))
            pygame.draw.polygon(self._surface, _FORBIDDEN, [self._pixel(p) for p in (pivot, edge, level)])
            pygame.draw.line(self._surface, _LIMIT, self._pixel(pivot), self._pixel(edge), width=5)

    def forbid_disc(self, centre: Point, radius: float) -> None:
        pygame.draw.circle(self._surface, _FORBIDDEN, self._pixel(centre), radius * self._scale)
        pygame.draw.circle(self._surface, _LIMIT, self._pixel(centre), radius * self._scale, width=4)

    def path(self, points: list[Point]) -> None:
        """Draw the way that the goal takes."""
        pygame.draw.lines(self._surface, _GOAL, False, [self._pixel(point) for point in points], width=3)

    def marker(self, point: Point, heading: float) -> None:
        """Draw a robot that has no size, pointing `heading` radians anticlockwise from the x axis."""
        corners = [
            pygame.Vector2(*each).rotate_rad(-heading) for each in [(20, 0), (-12, 12), (-6, 0), (-12, -12)]
        ]
        pygame.draw.polygon(self._surface, _POLE, [corner + self._pixel(point) for corner in corners])

    def ruler(self, y: float, every: int = 1) -> None:
        """Label x every so many metres, at height `y`."""
        first = math.floor((self._centre[0] - self._width) / every) * every
        for x in range(first, math.ceil(self._centre[0] + self._width), every):
            label = _lettering(f"{x} m")
            self._surface.blit(label, label.get_rect(center=self._pixel((x, y))))

    def gauge(self, row: int, name: str, value: float, low: float, high: float) -> None:
        """Show at the top left how near its limits a state is that the picture cannot place."""
        left, width, y = 30, 190, 80 + 100 * row
        self._surface.blit(_lettering(name), (left, y - 50))
        pygame.draw.rect(self._surface, _BACKGROUND, (left, y - 14, width, 28))
        pygame.draw.rect(self._surface, _LIMIT, (left, y - 14, width, 28), width=4)
        for end in (left - 12, left + width):
            pygame.draw.rect(self._surface, _LIMIT, (end, y - 14, 12, 28))
        share = min(max((value - low) / (high - low), -0.1), 1.1)
        pygame.draw.rect(self._surface, _POLE, (left + width * share - 5, y - 20, 10, 40))

    def goal(self, point: Point) -> None:
        """Mark the goal with a ring."""
        pygame.draw.circle(self._surface, _GOAL, self._pixel(point), 28, width=6)
        pygame.draw.circle(self._surface, _GOAL, self._pixel(point), 7)

    def body(self, start: Point, end: Point, thickness: float) -> None:
        """Draw a solid bar."""
        self._bar(_BODY, start, end, thickness * self._scale)

    def pole(self, pivot: Point, angle: float, length: float) -> None:
        """Draw a rod with a ball at its tip, `angle` radians anticlockwise from upright."""
        tip = self.tip(pivot, angle, length)
        self._bar(_POLE, pivot, tip, 9)
        pygame.draw.circle(self._surface, _POLE, self._pixel(tip), 13)

    @staticmethod
    def tip(pivot: Point, angle: float, length: float) -> Point:
        """The point `length` from `pivot`, `angle` radians anticlockwise from upright."""
        return pivot[0] - length * math.sin(angle), pivot[1] + length * math.cos(angle)

    def pixels(self) -> np.ndarray:
        """The picture as bytes, shape (HEIGHT, WIDTH, 3)."""
        return np.ascontiguousarray(pygame.surfarray.array3d(self._smoothed()).swapaxes(0, 1))

    def show(self, title: str, frames_per_second: int) -> None:
        """Put the picture in this canvas's own window, no faster than `frames_per_second`."""
        window = self._open_window(title)
        pygame.event.pump()
        window.get_surface().blit(self._smoothed(), (0, 0))
        self._clock.tick(frames_per_second)
        window.flip()

    def close(self) -> None:
        if self._window is not None:
            self._window.destroy()
            self._window = None

    def _open_window(self, title: str) -> pygame.Window:
        """Gymnasium's environments quit pygame as they close, which takes every window with it."""
        if self._window is not None:
            try:
                self._window.get_surface()
            except pygame.error:
                self.close()
        if self._window is None:
            pygame.display.init()
            self._window = pygame.Window(title, (WIDTH, HEIGHT))
            # Otherwise it would keep pointing at freed memory, which a later window may occupy.
            pygame.register_quit(self._window.destroy)
        return self._window

    @property
    def _scale(self) -> float:
        return self._surface.get_width() / self._width

    def _pixel(self, point: Point) -> Point:
        column, row = self._surface.get_rect().center
        return (
            column + (point[0] - self._centre[0]) * self._scale,
            row - (point[1] - self._centre[1]) * self._scale,
        )

    def _bar(self, colour: tuple[int, int, int], start: Point, end: Point, pixels_thick: float) -> None:
        a, b = pygame.Vector2(self._pixel(start)), pygame.Vector2(self._pixel(end))
        across = pygame.Vector2(0, pixels_thick / 2).rotate_rad(math.atan2(b.y - a.y, b.x - a.x))
        pygame.draw.polygon(self._surface, colour, [a + across, b + across, b - across, a - across])

    def _smoothed(self) -> pygame.Surface:
        return pygame.transform.smoothscale(self._surface, (WIDTH, HEIGHT))
