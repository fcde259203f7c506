"""Just enough drawing to show the tasks, in NumPy."""

import math

import numpy as np

Color = tuple[int, int, int]

BACKGROUND = (245, 245, 240)
SCENERY = (90, 96, 108)
AGENT = (31, 110, 200)
OPPONENT = (214, 64, 52)
TARGET = (120, 200, 135)
HIGHLIGHT = (245, 160, 30)


class Canvas:
    """
    An RGB image that is drawn on in a task's own coordinates, with y pointing up.

    :param x_range: The left and right edges of the view.
    :param y_range: Its bottom and top edges.
    :param width: In pixels. The height follows from the view's shape.
    """

    def __init__(self, x_range: tuple[float, float], y_range: tuple[float, float], width: int) -> None:
        (left, right), (bottom, top) = x_range, y_range
        self._pixel = (right - left) / width
        height = 16 * round((top - bottom) / self._pixel / 16)  # video encoders want multiples of 16
        self._x = left + self._pixel * (np.arange(width) + 0.5)[None, :]
        self._y = top - self._pixel * (np.arange(height) + 0.5)[:, None]
        self.image = np.full((height, width, 3), BACKGROUND, dtype=np.uint8)

    def box(self, left: float, bottom: float, width: float, height: float, color: Color) -> None:
        columns = (left <= self._x) & (self._x < left + width)
        rows = (bottom <= self._y) & (self._y < bottom + height)
        self.image[rows & columns] = color

    def frame(self, left: float, bottom: float, width: float, height: float) -> None:
        """Outline a box, erasing what is inside."""
        edge = 2 * self._pixel
        self.box(left - edge, bottom - edge, width + 2 * edge, height + 2 * edge, SCENERY)
        self.box(left, bottom, width, height, BACKGROUND)

    def disc(self, x: float, y: float, radius: float, color: Color) -> None:
        self.image[(self._x - x) ** 2 + (self._y - y) ** 2 <= radius**2] = color

    def ray(self, x: float, y: float, angle: float, length: float, color: Color) -> None:
        """Draw a line, three pixels thick, that starts at (x, y)."""
        dx, dy = self._x - x, self._y - y
        along = dx * math.cos(angle) + dy * math.sin(angle)
        across = dy * math.cos(angle) - dx * math.sin(angle)
        self.image[(along >= 0) & (along <= length) & (np.abs(across) <= 1.5 * self._pixel)] = color
