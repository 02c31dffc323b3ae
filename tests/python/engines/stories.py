"""The model of vLLM's tests, and a question that only a prompt's first block can answer."""

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK, BLOCKS, HEADS = 32, 3, 3  # tokens, the whole blocks of a story, and KV heads


def story(animal):
    day = "It was a quiet day, and the sun was warm on the road that led to the old mill. "
    return f"Anna has a pet {animal}. {day * 5}\nQuestion: What pet does Anna have?\nAnna has a pet"


def checkpoint():
    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def noisy(state):
    torch.manual_seed(0)
    return state | {name: torch.randn_like(w) for name, w in state.items() if "mlp.down" in name}
