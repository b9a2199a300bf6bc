"""The dense route: a job is one task, which holds the whole problem."""

import abc
import math
import traceback
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...execution.graph import task
from ...execution.resources import Budget
from ...linalg.arrays import Array, Values
from ...linalg.devices.base import Device
from ...models.problem import Problem
from ..base import Job, Region, Request, Result, Settings, Solved, Solver
from ..context import Context
from ..cost import Cost, Size, one_task


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return a call's result, or else its exception, or an exception among the arguments."""
    for argument in arguments:
        if isinstance(argument, Exception):
            return argument
    try:
        return function(*arguments)
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # or their arrays would live as long as it does
        return error


def _problems(
    first: Problem, regions: Sequence[Region], device: Device | None
) -> dict[Settings, Problem]:
    """Return the regions' problems, which have the inputs of ``first`` and their own targets."""
    own, *others = dict.fromkeys(one.settings for one in regions)
    data = regions[0].data
    found = {own: first}
    if others and data is not None:
        problems = data.with_targets_at(list(map(dict, others)), regions[0].p, first)
        found |= zip(others, problems, strict=True)
    return {settings: problem.on(device) for settings, problem in found.items()}


def _all_but_targets(region: Region) -> Hashable:
    """Return a key that is equal for the regions that differ only in their targets."""
    label = getattr(region.model, "label", None)
    return label, *(values.tobytes() for values in region.axes.values())


class InMemorySolver(Solver):
    """A solver whose job is one task. A subclass needs nothing but ``evaluate``.

    A costly one also states its ``cost``, and may take up to three steps, each of which serves
    several of the next: ``common``, ``factor`` and ``evaluate``. ``run`` takes them in one task. A
    lazy dataset has a task for ``factor_all`` and one for each group of variables, so that a slice
    pays only for what it shows.
    """

    name = "dense"
    in_memory = True

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        """Return the cost of a quick task that holds only the samples and its results."""
        results = len(request.quantities) * math.prod(map(len, axes.values()))
        return one_task(size.problem + results, 0, budget)

    def common(self, problem: Problem, regions: Sequence[Region]) -> Any:
        """Compute what all the models of a job have in common, such as XWᵀ."""
        return None

    def factor(self, problem: Problem, common: Any, region: Region, request: Request) -> Any:
        """Do the costly part for one model, which all its quantities need."""
        return problem

    def factor_targets(
        self, problems: Sequence[Problem], common: Any, region: Region, request: Request
    ) -> list[Any]:
        """Factor problems that differ only in their targets, and so may share most work."""
        return [self.factor(problem, common, region, request) for problem in problems]

    @abc.abstractmethod
    def evaluate(self, factored: Any, region: Region, request: Request) -> Values:
        """Return at least the requested quantities, each an array over the region's box.

        ``factored`` is what ``factor`` gave, which by default is the ``Problem``.
        """

    def factor_all(
        self, problem: Problem | Exception, regions: Sequence[Region], request: Request
    ) -> list[Any]:
        """Factor for each region. An exception stands in its place, and stops no other."""
        problems = attempt(_problems, problem, regions, request.device)
        if isinstance(problems, Exception):
            return [problems] * len(regions)
        common = attempt(self.common, problems[regions[0].settings], regions)
        alike = defaultdict[Hashable, dict[Settings, Region]](dict)
        for one in regions:
            alike[_all_but_targets(one)][one.settings] = one
        found: dict[tuple[Hashable, Settings], Any] = {}
        for key, group in alike.items():
            own, one = [problems[settings] for settings in group], next(iter(group.values()))
            each = attempt(self.factor_targets, own, common, one, request)
            for index, settings in enumerate(group):
                found[key, settings] = each if isinstance(each, Exception) else each[index]
        return [found[_all_but_targets(one), one.settings] for one in regions]

    def evaluate_all(
        self, factored: Sequence[Any], regions: Sequence[Region], request: Request
    ) -> list[Result]:
        pairs = zip(factored, regions, strict=True)
        found = (attempt(self.evaluate, state, one, request) for state, one in pairs)
        return [Result.failure(x) if isinstance(x, Exception) else Result.of(x) for x in found]

    def run(self, problem: Problem, regions: Sequence[Region], request: Request) -> list[Result]:
        each = []
        for seed in regions[0].seeds:
            own = [replace(region, seeds=(seed,)) for region in regions]
            each.append(self.evaluate_all(self.factor_all(problem, own, request), own, request))
        return [
            Result.over_seeds([results[index] for results in each], region.wanted.shape)
            for index, region in enumerate(regions)
        ]

    def solve(self, context: Context, job: Job) -> Iterator[Solved]:
        allowance = job.allowance
        arguments = context.problem(allowance), job.regions, job.request
        yield (job.regions, task(job.work, self.run, *arguments, allowance=allowance))

    def __dask_tokenize__(self) -> str:
        return repr((type(self).__name__, vars(self)))
