"""A shared agent and an ONNX graph act in the raw env as the model does behind its wrappers."""

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

from sb3_hybrid import export_onnx, load_from_hub, save_for_hub
from tests.sharing.cases import CASES, assert_same_action, make_case, played_steps


def stack(rows):
    """A batch of observations: the same structure, with an axis in front of each leaf."""
    if isinstance(rows[0], dict):
        return {key: stack([row[key] for row in rows]) for key in rows[0]}
    return tuple(map(stack, zip(*rows, strict=True))) if isinstance(rows[0], tuple) else np.array(rows)


def feed(observations, path=()):
    if not isinstance(observations, dict | tuple):
        key = "/".join(path).replace(".", "_")
        return {f"observation.{key}" if key else "observation": observations}
    parts = observations.items() if isinstance(observations, dict) else enumerate(observations)
    return {name: leaf for key, part in parts for name, leaf in feed(part, (*path, str(key))).items()}


def native_action(space, outputs, row, name="action"):
    if isinstance(space, spaces.Dict):
        return {key: native_action(space[key], outputs, row, f"{name}.{key}") for key in space}
    if isinstance(space, spaces.Tuple):
        return tuple(native_action(child, outputs, row, f"{name}.{i}") for i, child in enumerate(space))
    if isinstance(space, spaces.OneOf):
        index = outputs[name][row]
        return index, native_action(space[index], outputs, row, f"{name}.{index}")
    return outputs[name][row]


def run(session, steps, state):
    inputs = feed(stack([observation for observation, *_ in steps])) | state
    if steps[0][1] is not None:
        inputs["action_mask"] = np.array([[*masks["target"], *masks["verb"]] for _, masks, *_ in steps])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_loaded_agent(name, tmp_path):
    model, make_env = make_case(name)
    steps = played_steps(name, model)
    env = model.get_env() if "transposed" in name else make_env()
    agent = load_from_hub(save_for_hub(model, tmp_path / "repo", eval_env=env, n_eval_episodes=1))

    assert agent.observation_space == make_env().observation_space
    state = None
    for observation, masks, first, expected in steps:
        action, state = agent.predict(observation, state, first, deterministic=True, action_masks=masks)
        assert_same_action(action, expected)
    assert (state is not None) == ("LSTM" in name)
    if state is None:
        observations, masks, _, expected = zip(*steps, strict=True)
        actions, _ = agent.predict(stack(observations), deterministic=True, action_masks=masks[0] and masks)
        assert_same_action(tuple(actions), expected)


@pytest.mark.parametrize("name", CASES)
def test_onnx(name, tmp_path):
    model, make_env = make_case(name)
    steps, space = played_steps(name, model), make_env().action_space
    assert len({repr(action) for *_, action in steps}) > 1
    path = export_onnx(model, tmp_path / "policy.onnx")
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    state = {}
    for step in steps:
        if "LSTM" in name and step[2]:
            state = {f"state.{part}": np.zeros((2, 1, 4), np.float32) for part in "hc"}
        outputs = run(session, [step], state)
        assert_same_action(native_action(space, outputs, 0), step[3])
        state = {key: outputs[f"next_{key}"] for key in state}
    if not state:
        outputs = run(session, steps, {})
        for row, step in enumerate(steps):
            assert_same_action(native_action(space, outputs, row), step[3])
