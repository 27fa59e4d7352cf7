"""The page's file: its data, styles and scripts in one, which may load nothing else."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from distprof.common import messages
from distprof.reporters.page.content import Content

# They share one scope, and each may use those before it.
_SCRIPTS = (
    "format",
    "dom",
    "visits",
    "findings",
    "steps",
    "heat_map",
    "breakdown",
    "pipeline",
    "memory",
    "frames",
    "flame",
    "table",
    "main",
)
_STYLES = ("page", "charts")
_LONGEST_TEXT = 1000
# A kernel's full name must be whole to be searched for, and a command to be run.
_LONGER_TEXTS = {"details": 16_000, "commands": 16_000}

_POLICY = (
    "default-src 'none'; script-src '{script}'; style-src '{style}'; "
    "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
)
_DOCUMENT = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>distprof report</title>
<style>{style}</style>
</head>
<body>
<noscript>This report draws itself with JavaScript, which is turned off.</noscript>
<script type="application/json" id="content">{content}</script>
<script>{script}</script>
</body>
</html>
"""


def title_of(inputs: Sequence[Path]) -> str:
    others = f" and {len(inputs) - 1} more" if len(inputs) > 1 else ""
    return os.path.basename(os.path.abspath(inputs[0])) + others


def document_of(content: Content) -> str:
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    return _DOCUMENT.format(
        script=script,
        style=style,
        policy=_POLICY.format(script=_hash_of(script), style=_hash_of(style)),
        # Without "<", no name can end the element or begin a comment in it.
        content=json.dumps(_presentable(content), separators=(",", ":")).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return (resources.files("distprof.reporters.page") / "assets" / name).read_text("utf-8")


def _hash_of(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _presentable(value: object, longest: int = _LONGEST_TEXT) -> object:
    """Text is escaped as on the terminal, and numbers are ones that JSON has."""
    if isinstance(value, str):
        return messages.printable(value[:longest]) + "…" * (len(value) > longest)
    if isinstance(value, float):
        return round(value, 9) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_presentable(each, longest) for each in value]
    if isinstance(value, dict):
        return {
            key: _presentable(each, _LONGER_TEXTS.get(key, longest)) for key, each in value.items()
        }
    return value
