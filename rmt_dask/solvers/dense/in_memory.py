"""The dense route: a job is one task, which holds the whole problem."""

import abc
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from ...execution.graph import task
from ...linalg.arrays import Values
from ...models.problem import Problem
from ..base import Answer, Job, Region, Request, Result, Settings, Solver
from ..context import Context


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or the exception in its place. An exception among the arguments is passed on."""
    for argument in arguments:
        if isinstance(argument, Exception):
            return argument
    try:
        return function(*arguments)
    except Exception as error:
        return error


def _problems(first: Problem, regions: Sequence[Region]) -> dict[Settings, Problem]:
    """``first`` is that of the first cells. The others have its inputs, and their own targets."""
    own, *others = dict.fromkeys(one.settings for one in regions)
    if not others or (data := regions[0].data) is None:
        return {own: first}
    problems = data.with_targets_at(list(map(dict, others)), regions[0].p, first)
    return {own: first, **dict(zip(others, problems, strict=True))}


def _all_but_targets(region: Region) -> Hashable:
    """A label that lacks a parameter has the same function all along that axis."""
    label = getattr(region.model, "label", None)
    return label, *(values.tobytes() for values in region.axes.values())


class InMemorySolver(Solver):
    """A solver in three steps, each of which serves several of the next.

    ``run`` takes them in one task. A lazy dataset has a task for ``factor_all`` and one for each
    bundle of variables, so that a slice pays only for what it shows.
    """

    name = "dense"
    in_memory = True

    def common(self, problem: Problem, regions: Sequence[Region]) -> Any:
        """What all the functions of a job have in common, such as XWᵀ."""
        return None

    def factor(self, problem: Problem, common: Any, region: Region, request: Request) -> Any:
        """The costly part for one function, which all its quantities need."""
        return problem

    def factor_targets(
        self, problems: Sequence[Problem], common: Any, region: Region, request: Request
    ) -> list[Any]:
        """``factor`` for problems that differ only in their targets, and so may share most work."""
        return [self.factor(problem, common, region, request) for problem in problems]

    @abc.abstractmethod
    def evaluate(self, factored: Any, region: Region, request: Request) -> Values:
        """At least the requested quantities, from what ``factor`` gave."""

    def factor_all(
        self, problem: Problem | Exception, regions: Sequence[Region], request: Request
    ) -> list[Any]:
        """One function's exception stands in its place, and does not stop the others."""
        common, problems = (
            attempt(self.common, problem, regions),
            attempt(_problems, problem, regions),
        )
        if isinstance(problems, Exception):
            return [problems] * len(regions)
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
        return self.evaluate_all(self.factor_all(problem, regions, request), regions, request)

    def solve(self, context: Context, job: Job) -> Iterator[Answer]:
        allowance = job.allowance
        arguments = context.problem(allowance), job.regions, job.request
        yield (job.regions, task(job.work, self.run, *arguments, allowance=allowance))

    def __dask_tokenize__(self) -> str:
        return repr((type(self).__name__, vars(self)))
