"""The evidence of a health check, and what is concluded from it."""

from typing import Literal

from whichgpu.model import Model

Verdict = Literal["keep", "fix", "return", "unknown"]


class Evidence(Model):
    """What the probes measured."""


class Finding(Model):
    """One thing that a rule noticed."""

    id: str
    severity: str
    message: str
