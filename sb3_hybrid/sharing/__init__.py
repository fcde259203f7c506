"""Sharing a trained policy: on the Hugging Face Hub without pickle, and as ONNX."""

from sb3_hybrid.sharing.agent import Agent
from sb3_hybrid.sharing.exporting import export_onnx
from sb3_hybrid.sharing.loading import load_from_hub
from sb3_hybrid.sharing.saving import push_to_hub, save_for_hub

__all__ = ["Agent", "export_onnx", "load_from_hub", "push_to_hub", "save_for_hub"]
