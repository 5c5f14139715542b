"""What `--method` and `--sweep` name: a learner, its fixed settings and those to tune."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pkgutil import resolve_name
from typing import Any

from crossface.arrays import Floats
from crossface.datasets import Dataset
from crossface.errors import InputError, unknown
from crossface.learners import LEARNERS, make_learner, search_space
from crossface.training.adaptation.runs import Effort

Settings = Mapping[str, Any]

AUTO = "auto"
UNLEARNT = "none"
TUNING_BUDGET = 4

_WORDS = {"none": None, "true": True, "false": False}


@dataclass(frozen=True, eq=False)
class Method:
    """A way of learning.

    Attributes:
        name: The learner's name in `LEARNERS`, `"auto"`, or what a user's own is called.
        build: Makes an unfitted learner from settings. `auto` has none.
        parameters: The names that `build` takes.
        asked: Settings that the user gave with the name.
        sweep: The values of this point of a sweep.
        defaults: Settings of a recipe, which `asked` and `sweep` override.
        space: Settings to try, if the method is tuned.
        budget: How many of them are tried.
        unpaired: Whether the training subjects' labels are ignored. It needs `auto`.
        adapt: How hard to adapt the network to each view, if at all. It needs `auto`.
    """

    name: str
    build: Any = None
    parameters: Sequence[str] = ()
    asked: Settings = field(default_factory=dict)
    sweep: Settings = field(default_factory=dict)
    defaults: Settings = field(default_factory=dict)
    space: Sequence[Settings] = ({},)
    budget: int = TUNING_BUDGET
    unpaired: bool = False
    adapt: Effort | None = None

    @property
    def label(self) -> str:
        """The method as `--method` spells it."""
        shown = (f"{key}={value}" for key, value in self.asked.items() if key not in self.sweep)
        return ",".join([self.name, *shown])

    def candidates(self) -> list[Settings]:
        """The distinct settings to choose from, in full."""
        found: list[Settings] = []
        for tried in self.space[: self.budget]:
            settings = {**self.defaults, **tried, **self.asked, **self.sweep}
            if settings not in found:
                found.append(settings)
        return found

    def check(self) -> None:
        """Refuse a value that a built-in learner can't take, before any work is done."""
        if self.unpaired and self.name != AUTO:
            raise InputError(f"{self.name} learns from labelled pairs; without them, use auto")
        if self.adapt and self.name != AUTO:
            raise InputError(f"--adapt works with auto, and not with {self.name}; leave one out")
        if self.name in LEARNERS:
            self.build(**{**self.asked, **self.sweep})

    @property
    def takes_many_views(self) -> bool:
        """Whether one fit can serve three views or more."""
        return self.name == AUTO or not getattr(self.build(**self.asked), "needs_two_views", True)

    def fit(
        self, settings: Settings, vectors: Floats, samples: Dataset, views: Sequence[str]
    ) -> tuple[Any, Settings]:
        """A learner fitted on some samples, and its settings as they were passed to it.

        Args:
            views: The probes' views, then the gallery's.
        """
        resolved, roles = dict(settings), {"probe": views[0], "gallery": views[-1]}
        if (focal := settings.get("focal_view")) in roles.keys() - set(views):
            resolved["focal_view"] = roles[focal]
        learner = self.build(**resolved)
        call_with_view(learner.fit, vectors, samples.subjects, view=samples.views)
        return learner, resolved


def find_method(method: Any) -> Method:
    """The method for `name[,parameter=value]...`, where a name may be `module:Class`.

    An unfitted estimator may stand in place of the text.
    """
    if not isinstance(method, str):

        def copy(**settings: Any) -> Any:
            return deepcopy(method).set_params(**settings) if settings else deepcopy(method)

        return _own(type(method).__name__, method, copy)
    name, *settings = (part.strip() for part in method.split(","))
    if ":" in name:
        try:
            learner = resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"can't load the method {name!r} ({error}); write module:Class, with the module "
                "installed or in the current folder"
            ) from error
        found = _own(name, learner, learner)
    elif name.lower() == AUTO:
        found = Method(AUTO)
    elif (name := name.lower()) in LEARNERS:
        parameters = list(make_learner(name).get_params())
        found = Method(name, partial(make_learner, name), parameters, space=search_space(name))
    else:
        raise unknown("method", name, [AUTO, *LEARNERS, "module:Class"])
    asked = {key: values[0] for key, values in map(parse_setting, settings)}
    for key in asked.keys() - set(found.parameters):
        raise unknown(f"parameter of {name}", key, found.parameters or ["none at all"])
    return replace(found, asked=asked)


def method_text(method: Any) -> str:
    """A method as `--method` would spell it, for a model to remember."""
    if isinstance(method, str):
        return method
    kind = type(method)
    for name, listing in LEARNERS.items():
        if kind.__name__ == listing.class_name and kind is listing.load():
            defaults = kind().get_params()
            changed = (f"{k}={v}" for k, v in method.get_params().items() if v != defaults[k])
            return ",".join([name, *changed])
    return f"{kind.__module__}:{kind.__qualname__}"


def call_with_view(function: Callable[..., Any], *arguments: Any, view: Any) -> Any:
    """Pass `view` to a function that takes it. A learner that doesn't sees the views pooled."""
    if "view" in inspect.signature(function).parameters:
        return function(*arguments, view=view)
    return function(*arguments)


def distinct(methods: Iterable[Method]) -> list[Method]:
    """The methods without repeats. A user's estimators of one class are numbered instead."""
    found: dict[str, Method] = {}
    for method in methods:
        if method.label not in found:
            found[method.label] = method
        elif method.name not in (AUTO, *LEARNERS):
            name = f"{method.name} {1 + sum(m.startswith(method.name) for m in found)}"
            found[name] = replace(method, name=name)
    return list(found.values())


def parse_setting(text: str) -> tuple[str, list[Any]]:
    """`mu=0,0.5` as `("mu", [0, 0.5])`."""
    name, _, values = text.partition("=")
    if not name.strip() or not values.strip():
        raise InputError(f"{text!r} sets no parameter; write it like mu=0.4")
    return name.strip().replace("-", "_"), [_value(value.strip()) for value in values.split(",")]


def _value(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return _WORDS.get(text.lower(), text)


def swept(methods: Sequence[Method], sweep: Mapping[str, Sequence[Any]]) -> list[Method]:
    """Each method at every combination of the swept parameters that it has."""
    known = dict.fromkeys(name for method in methods for name in method.parameters)
    for name in sweep.keys() - known.keys():
        raise InputError(
            f"no method here has a parameter {name!r} to sweep; name one that has with --method, "
            f"or sweep {', '.join(known)}"
        )
    points = []
    for method in methods:
        own = {name: values for name, values in sweep.items() if name in method.parameters}
        for values in product(*map(dict.fromkeys, own.values())):
            points.append(replace(method, sweep=dict(zip(own, values, strict=True))))
    return points


def _own(name: str, learner: Any, build: Callable[..., Any]) -> Method:
    can_score = hasattr(learner, "similarity") or hasattr(learner, "transform")
    if not (can_score and hasattr(learner, "fit")):
        raise InputError(f"{name} is no learner; give it fit, and similarity or transform")
    if isinstance(learner, type):
        parameters = list(inspect.signature(learner).parameters)
    else:
        parameters = list(learner.get_params()) if hasattr(learner, "get_params") else []
    return Method(name, build, parameters, space=getattr(learner, "search_space", ({},)))
