"""What you need to put your own dynamics on the compiled path."""

from rlbayes.envs.base import Block, CompiledEnv, kernel
from rlbayes.fastmath import clip, cos, exp, normal, sin, uniform

__all__ = ["Block", "CompiledEnv", "clip", "cos", "exp", "kernel", "normal", "sin", "uniform"]
