"""A run of an algorithm, as users see it."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rlbayes import checks, storage
from rlbayes.algorithms.model_based import ModelBased
from rlbayes.algorithms.smc import PopulationState
from rlbayes.experiments.journal import Journal
from rlbayes.experiments.plans import Progress
from rlbayes.models.model import Model
from rlbayes.policies.policy import BasePolicy, Policy

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """What `train` returns.

    Attributes:
        settings: The algorithm's settings, with every default filled in.
        env: The name of the environment.
        seed: The seed.
        steps: Every environment step taken to learn, even in an iteration that was stopped. Test
            episodes do not count.
        interrupted: Whether Ctrl-C ended the run before its budget did.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = copy.copy(journal)  # its lists go on growing, if this is for a callback
        self.settings, self.env, self.seed = journal.settings, journal.env, journal.seed
        self.steps, self.interrupted = journal.position.spent.steps, journal.interrupted
        self._start = copy.copy(journal.start)
        self._start.rng = checks.generator(self.seed, checks.Stream.POLICY, 1)
        if journal.review:
            self.steps += journal.review.steps

    @cached_property
    def journal(self) -> Journal:
        """The record behind the run, as it stood when this was made."""
        return self._journal.detached()

    @cached_property
    def policy(self) -> Policy:
        """The result. It is `last_iterate`, unless the one given to `train` did better."""
        review = self._journal.review
        return self._start.natural() if review and review.keeps_start else self.last_iterate

    @cached_property
    def last_iterate(self) -> Policy:
        """Where the algorithm ended. For "smc" and "bac", the policy that each judged its best."""
        start, state = self._start, self._journal.position.state
        return (start if state is None else start.with_parameters(state.parameters)).natural()

    @cached_property
    def history(self) -> "pd.DataFrame":
        """A row an iteration, with iteration, steps, episodes, seconds, mean_return and more."""
        import pandas as pd  # slow to import, and not needed to train

        return pd.DataFrame(self._journal.history(), copy=False)

    @cached_property
    def tests(self) -> "pd.DataFrame":
        """A row for each `test_every`, with iteration, steps, episodes, seconds and test_return."""
        import pandas as pd

        rows = [(*test.progress, test.test_return) for test in self.journal.tests]
        return pd.DataFrame(rows, columns=[*Progress._fields, "test_return"])

    @property
    def test_policies(self) -> list[Policy]:
        """The policy behind each row of `tests`."""
        tests = self.journal.tests
        return [self._start.with_parameters(test.parameters).natural() for test in tests]

    @cached_property
    def draws(self) -> np.ndarray:
        """A chain's θ₀ to θₙ, or the particles of "smc". Shape (draws, parameters)."""
        if isinstance(self.journal.position.state, PopulationState):
            return self._start.in_units(np.array(self.journal.position.state.particles))
        if not self.settings.is_chain:
            raise AttributeError(f"{self.settings.name} is not a sampler. Use run.policy.")
        return self._start.in_units(np.array(self.journal.draws or [self._start.parameters]))

    @cached_property
    def averaged_policy(self) -> BasePolicy:
        """The mean of π(a|s, θ) over the `draws` after the burn-in (the MCMC paper's equation 1).

        The burn-in is the first half of a chain, and as much more as it took to reach its final
        level of return.
        """
        burn_in = 0
        if self.settings.is_chain and self.journal.rows:
            returns = self.journal.column("mean_return")
            half, level = len(returns) // 2, np.median(returns[-max(len(returns) // 20, 3) :])
            burn_in = 1 + half + int(np.argmax(returns[half:] >= level))
        return self._start.natural().averaged(self.draws[burn_in:])

    @cached_property
    def model(self) -> Model:
        """The latest model of "model-based", as `fit_model` would give it, but with five draws.

        Its horizon is the time limit or, if none has shown yet, the longest episode so far.
        """
        state = self._journal.position.state
        if not isinstance(self.settings, ModelBased) or state is None:
            raise AttributeError(
                'Only "model-based" has a model, after its first steps. See fit_model.'
            )
        return self.settings.model(state, self._start, looks_ahead=False)

    def save(self, path: storage.PathLike) -> None:
        """Write the run to one .npz file, which `load` reads."""
        self.journal.save(path)

    def __repr__(self) -> str:
        journal = self._journal
        iterations = journal.position.progress.iteration
        parts = [f"seed {self.seed}", f"{iterations:,} iterations", f"{self.steps:,} steps"]
        if journal.review and journal.review.keeps_start:
            parts.append("kept its start")
        elif iterations and not self.settings.is_frugal:
            # "best_return" belongs to the policy itself, and not to a population
            latest = dict(zip(journal.columns, journal.rows[iterations - 1], strict=True))
            parts.append(f"training return {latest.get('best_return', latest['mean_return']):.4g}")
        parts += [f"{journal.path} path"] * bool(journal.path) + ["interrupted"] * self.interrupted
        return f"Run({self.settings.name} on {self.env}, {', '.join(parts)})"
