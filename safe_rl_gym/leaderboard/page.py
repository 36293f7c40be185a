"""The leaderboard as one HTML file that needs no other."""

import base64
from collections.abc import Mapping, Sequence

import jinja2

from safe_rl_gym.leaderboard.animation import Animation
from safe_rl_gym.leaderboard.publication import Picture
from safe_rl_gym.leaderboard.report import Report
from safe_rl_gym.leaderboard.tables import crashes, summary, tables


def to_html(report: Report, pictures: Sequence[Picture], animations: Mapping[str, Animation]) -> str:
    """`animations` are by board title."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("safe_rl_gym.leaderboard", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.globals.update(crashes=crashes, summary=summary, tables=tables)
    return environment.get_template("page.html").render(
        report=report, pictures=pictures, animations=animations
    )
