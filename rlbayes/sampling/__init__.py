"""Correct draws from N(0, prior_scale² I) · exp(J(θ)/T), when J can only be estimated.

A sampler has a `start` and a `step`, as an algorithm has, and the training loop runs it.

    target, moves, population   One sequential Monte Carlo kernel, for any objective.
    modes                       The search for what tempering misses.
    exact                       That kernel on episodes: the methods "smc" and "mh".
    surrogate/                  That kernel on a fit to the episodes.
"""

import dataclasses
from typing import Any

from rlbayes import checks
from rlbayes.policies.policy import Policy
from rlbayes.sampling.base import Sampler
from rlbayes.sampling.exact import MarkovChains, Populations
from rlbayes.sampling.surrogate.rounds import Surrogate

SAMPLERS: dict[str, type[Sampler]] = {x.name: x for x in (Surrogate, MarkovChains, Populations)}
SURROGATE_STEPS = 20_000_000  # its cap, by default
SURROGATE_PARAMETERS = 48  # with more, it can seldom vouch for its draws, and is not the default


def chosen_sampler(
    method: str | None, given: dict[str, Any], policy: Policy, is_slow: bool
) -> Sampler:
    """The sampler with the `given` settings. By default, the surrogate where steps are dear."""
    if ("temperature" in given) == ("regret" in given):
        raise ValueError(
            "Give one of temperature= and regret=, the return that the draws may lose."
        )
    takes = {name: {field.name for field in dataclasses.fields(x)} for name, x in SAMPLERS.items()}
    if method is None:
        is_dear = (is_slow or "steps" in given) and policy.network.size <= SURROGATE_PARAMETERS
        suits = "regret" in given or (is_dear and given.keys() <= takes["surrogate"])
        method = "surrogate" if suits else "mh"
    for setting in sorted(given.keys() - takes[checks.one_of("method", method, SAMPLERS)]):
        others = " or ".join(f'"{name}"' for name in SAMPLERS if setting in takes[name])
        raise ValueError(
            f'{setting}= goes with method={others}, and not with "{method}". For an exact method '
            "at a regret, run the surrogate first, and pass on its posterior.temperature."
        )
    defaults = {"steps": SURROGATE_STEPS} if method == "surrogate" else {}
    return SAMPLERS[method](**defaults | given)
