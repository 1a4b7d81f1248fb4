"""bfcl-eval's simulators and checks, without its executor, which would evaluate a model's text.

Call these by `offload`: a simulator does any arithmetic that it is asked for. Each call replays an
attempt from its start on fresh simulators, which are deterministic, so no state is kept or shared.
"""

import ast
import copy
import importlib
import inspect
import json
from typing import Any

from bfcl_eval.constants.executable_backend_config import CLASS_FILE_PATH_MAPPING, STATELESS_CLASSES
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import (
    response_checker,
    state_checker,
)

from seasoned.core import python_syntax

Call = tuple[str, dict[str, Any]]
Scenario = dict[str, dict[str, Any]]
"""Each simulator's name and its initial state."""


class _World:
    def __init__(self, classes: dict[str, type], scenario: Scenario) -> None:
        self.simulators = {name: simulator() for name, simulator in classes.items()}
        for name, simulator in self.simulators.items():
            if name not in STATELESS_CLASSES:
                simulator._load_scenario(copy.deepcopy(scenario[name]), long_context=False)
        self.methods = {
            name: method
            for simulator in self.simulators.values()
            for name, method in inspect.getmembers(simulator, inspect.ismethod)
            if not name.startswith("_")
        }

    def run(self, call: Call) -> str:
        """The result in the words of BFCL's executor, since results are compared as text."""
        name, arguments = call
        try:
            result = self.methods[name](**copy.deepcopy(arguments))
            try:
                return json.dumps(result) if isinstance(result, dict) else str(result)
            except (TypeError, ValueError):
                return str(result)
        except Exception as error:
            return f"Error during execution: {error}"


def last_result(scenario: Scenario, calls: list[Call]) -> str:
    world = _World(_classes(scenario), scenario)
    return [world.run(call) for call in calls][-1]


def read_gold(scenario: Scenario, turns: list[list[str]]) -> list[list[Call]]:
    """Calls written in Python, such as `cd('docs')`, as names with keyword arguments."""
    methods = _World(_classes(scenario), scenario).methods

    def read(text: str) -> Call:
        match python_syntax.expression(text.strip()):
            case ast.Call(func=ast.Name(id=name), args=values, keywords=keywords):
                names = inspect.signature(methods[name]).parameters
                given = dict(zip(names, values, strict=False))
                given |= {str(keyword.arg): keyword.value for keyword in keywords}
                return name, {key: ast.literal_eval(value) for key, value in given.items()}
        raise ValueError(f"{text!r} is not a call")

    return [[read(text) for text in turn] for turn in turns]


def first_wrong_turn(
    scenario: Scenario, turns: list[list[Call]], gold: list[list[Call]]
) -> int | None:
    classes = _classes(scenario)
    ours, theirs = _World(classes, scenario), _World(classes, scenario)
    results: list[str] = []
    for index, wanted in enumerate(gold):
        if index == len(turns):
            return index
        results += map(ours.run, turns[index])
        wanted_results = [theirs.run(call) for call in wanted]
        if wanted and not (
            turns[index]
            and state_checker(ours.simulators, theirs.simulators)["valid"]
            and response_checker(results, wanted_results, index)["valid"]
        ):
            return index
    return None


def _classes(scenario: Scenario) -> dict[str, type]:
    """Loaded anew, because some methods keep and change their default arguments."""
    modules = {name: importlib.import_module(CLASS_FILE_PATH_MAPPING[name]) for name in scenario}
    return {name: getattr(importlib.reload(module), name) for name, module in modules.items()}
