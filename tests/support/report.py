"""The fleet report's page, with no playbook."""

import html
import re
from pathlib import Path

import jinja2

TEMPLATES = Path(__file__).parents[2] / "playbooks" / "templates"
UNREACHABLE = {"unreachable": True, "msg": "No route\nto host."}


def render(report):
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), undefined=jinja2.StrictUndefined)
    return environment.get_template("report.html.j2").render(page=report["page"])


def words_on_page(report):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", render(report).partition("<body>")[2])).split())
