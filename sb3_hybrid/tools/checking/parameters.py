"""Whether ``active_when`` is right, found by replaying episodes with other values for a parameter."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sb3_hybrid.actions.layout.active_when import Rule
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.buffers.rollout import stack_steps
from sb3_hybrid.tools.checking.findings import Finding
from sb3_hybrid.tools.checking.random_play import Player, Recording

# "No effect" rests on at least this many changed steps, since a parameter may matter in few states
MIN_STEPS = 100


@dataclass(eq=False)
class Parameter:
    """The elements of one Box that share a rule."""

    paths: list[str]
    columns: np.ndarray
    rule: Rule

    @property
    def name(self) -> str:
        return repr(self.paths[0]) + ", ..." * (len(self.paths) > 1) if self.paths[0] else "The action"

    @property
    def may_be_placeholder(self) -> bool:
        """Where options own parameters by position, an option has to have one even if it needs none."""
        last = self.paths[0].rpartition(".")[2]
        return bool(self.rule) and (last.isdigit() or last.endswith("]"))

    def rule_with(self, choice: int, options: Iterable[int]) -> Rule:
        """Its rule, with other options for one choice."""
        return tuple((dict(self.rule) | {choice: tuple(sorted(options))}).items())


class ParameterCheck:
    """
    Compares what each parameter does with what ``active_when`` declares.

    A parameter is changed at all the steps in question at once, and the episode is followed to its end, so that one
    replay tests many states and sees delayed effects. Sets of steps are flags over all the episodes in a row.

    :param player: Replays the episodes.
    :param recordings: At least one episode that repeats exactly when nothing is changed.
    """

    def __init__(self, player: Player, recordings: list[Recording]):
        self.player, self.recordings, self.layout = player, recordings, player.space.layout
        lengths = [len(recording.actions) for recording in recordings]
        self.first_step, self.episode = np.cumsum([0, *lengths]), np.arange(len(lengths)).repeat(lengths)
        self.choices = np.concatenate([self.layout.choices(np.array(recording.actions)) for recording in recordings])
        self.rng = np.random.default_rng(0)

    def findings(self) -> Iterator[Finding]:
        parameters = list(_parameters(self.layout))
        for parameter in self._misdeclared([parameter for parameter in parameters if parameter.rule]):
            parameters.remove(parameter)
            yield self._wrong_option(parameter)
        for parameter in parameters:
            if finding := self._unused(parameter):
                yield finding

    def _misdeclared(self, parameters: list[Parameter]) -> Iterator[Parameter]:
        """Those that have an effect while inactive, found by halving. In a sound env, one pass clears them all."""
        if not parameters:
            return
        inactive = np.column_stack([~self._steps(parameter.rule) for parameter in parameters])
        columns = [parameter.columns for parameter in parameters]
        if not self._has_effect(np.concatenate(columns), inactive.repeat([len(own) for own in columns], 1)):
            return
        if len(parameters) == 1:
            yield parameters[0]
        else:
            yield from self._misdeclared(parameters[: len(parameters) // 2])
            yield from self._misdeclared(parameters[len(parameters) // 2 :])

    def _wrong_option(self, parameter: Parameter) -> Finding:
        """Describe a parameter that has an effect while it is inactive."""
        for choice, declared in self.layout.rules.visible(parameter.rule):
            missing = [
                option
                for option in range(self.layout.tree.choices[choice].n)
                if option not in declared
                and self._has_effect(parameter.columns, self._steps(parameter.rule_with(choice, [option]))[:, None])
            ]
            if missing:
                unused = self._unused_options(parameter, choice)
                return Finding(
                    f"{parameter.name} is declared for the wrong option. It has an effect when "
                    f"{self._describe(choice, missing)}, where it is inactive and would never be learned"
                    + (f", and none when {self._describe(choice, unused)}. " if unused else ". ")
                    + self._advice(parameter, choice, {*declared, *missing} - {*unused})
                )
        return Finding(
            f"{parameter.name} is declared for the wrong option. It has an effect while it is inactive, where it would "
            "never be learned. Widen its rule in active_when, and those of the choices that it depends on."
        )

    def _unused(self, parameter: Parameter) -> Finding | None:
        """Describe a parameter if it has no effect while it is active, under some options or all."""
        if self._has_no_effect(parameter, parameter.rule):
            if parameter.may_be_placeholder:
                return None
            return Finding(
                f"{parameter.name} had no effect on observations, rewards or endings while it was active. Check that "
                "step() reads it, unless it matters only in states that random play does not reach."
            )
        # Without a rule of its own, a row's parameter is asked only about the choices of its row and those of all
        rows, own = self.layout.entities.choice_row, {-1, *self.layout.entities.parameter_row[parameter.columns[:1]]}
        others = (choice for choice in range(self.layout.tree.n_visible) if rows[choice] in own)
        for choice in dict(self.layout.rules.visible(parameter.rule)) or others:
            unused = self._unused_options(parameter, choice)
            if unused and (used := {*self._options(parameter, choice)} - {*unused}):
                return Finding(
                    f"{parameter.name} is active when {self._describe(choice, unused)}, but had no effect there, which "
                    f"adds noise to learning. {self._advice(parameter, choice, used)}"
                )
        return None

    def _options(self, parameter: Parameter, choice: int) -> Iterable[int]:
        """The options of a choice under which a parameter is declared active."""
        return dict(parameter.rule).get(choice, range(self.layout.tree.choices[choice].n))

    def _unused_options(self, parameter: Parameter, choice: int) -> list[int]:
        options = self._options(parameter, choice)
        return [option for option in options if self._has_no_effect(parameter, parameter.rule_with(choice, [option]))]

    def _steps(self, rule: Rule) -> np.ndarray:
        """The steps at which a rule holds."""
        self.player.check_time()
        steps = np.ones(len(self.choices), bool)
        for choice, options in rule:
            steps &= np.isin(self.choices[:, choice], options) & self._steps(self.layout.rules.of_choice[choice])
        return steps

    def _has_effect(self, columns: np.ndarray, changed: np.ndarray) -> bool:
        return any(self._differs(recording, actions) for recording, actions, _ in self._variations(columns, changed))

    def _has_no_effect(self, parameter: Parameter, rule: Rule) -> bool:
        steps, evidence = self._steps(rule), 0
        if steps.sum() < MIN_STEPS:
            return False
        for recording, actions, n_changed in self._variations(parameter.columns, steps[:, None]):
            if self._differs(recording, actions):
                return False
            evidence += n_changed * recording.ended  # in an episode that was cut short, the effect may be yet to come
        return evidence >= MIN_STEPS

    def _variations(self, columns: np.ndarray, changed: np.ndarray) -> Iterator[tuple[Recording, np.ndarray, int]]:
        """
        Yield episodes with their actions, some parameters given other values, and the number of steps that differ.

        :param columns: The numbers of the parameters' elements.
        :param changed: Where to change them: flags of shape ``(steps, len(columns))``, or ``(steps, 1)``.
        """
        slots = self.layout.parameter_slot[columns]
        for episode in np.unique(self.episode[changed.any(1)]):
            self.player.check_time()
            recording = self.recordings[episode]
            actions = np.array(recording.actions)
            limits = self.player.constraints.limits(stack_steps(recording.entries[:-1]))
            values, before = actions[:, slots], self.layout.decode_arrays(actions, *limits)[1][:, columns]
            # A quarter to three quarters of the way round the range
            moved = (values + 1 + self.rng.uniform(0.5, 1.5, values.shape)) % 2 - 1
            actions[:, slots] = np.where(changed[self.first_step[episode] :][: len(actions)], moved, values)
            # A moving bound or a total may hold a value in place, and then that step shows nothing
            held = np.isclose(self.layout.decode_arrays(actions, *limits)[1][:, columns], before, rtol=1e-9, atol=0)
            actions[:, slots] = np.where(held, values, actions[:, slots])
            if not held.all():
                yield recording, actions, int((~held).any(1).sum())

    def _differs(self, recording: Recording, actions: np.ndarray) -> bool:
        repeats = self.player.repeats
        # Twice, around a plain replay: rare noise in the env would not strike in just this pattern
        return not repeats(recording, actions) and repeats(recording) and not repeats(recording, actions)

    def _describe(self, choice: int, options: list[int]) -> str:
        ((path, values),) = self.layout.rules.in_native_terms(((choice, tuple(options)),)).items()
        return f"{repr(path) if path else 'the option'} is {' or '.join(map(str, values))}"

    def _advice(self, parameter: Parameter, choice: int, options: set[int]) -> str:
        rule = self.layout.rules.in_native_terms(parameter.rule_with(choice, options))
        return f"In active_when, write {dict.fromkeys(parameter.paths, rule)}."


def _parameters(layout: Layout) -> Iterator[Parameter]:
    for node in layout.tree.of_kind("parameter"):
        elements: dict[Rule, list[int]] = {}
        for element, rule in enumerate(layout.rules.of_node(node)):
            elements.setdefault(rule, []).append(element)
        for rule, group in elements.items():
            paths = [node.path] if len(elements) == 1 else [node.element_path(element) for element in group]
            yield Parameter(paths, node.first + np.array(group), rule)
