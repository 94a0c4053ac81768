"""The model and the data of scripts/fine-tune, and its check against ONNX Runtime.

Usage: fortunes.py prepare | compare NAME
The texts and their topics are those of Debian's package `fortunes`, as its compilers filed them.
"""

import shutil
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import transformers

TOPICS = ["computers", "law", "literature", "politics", "science", "work"]
HELD_OUT = 600


def prepare() -> None:
    shutil.copy(
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "model.onnx"
    )
    labels = {
        " ".join(text.split()): label
        for label, topic in enumerate(TOPICS)
        for text in Path("/usr/share/games/fortunes", topic).read_text().split("\n%\n")
        if text.strip()
    }
    tokeniser = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    data = dict(
        tokeniser(
            list(labels), padding="max_length", truncation=True, max_length=32, return_tensors="np"
        )
    )
    order = np.random.default_rng(0).permutation(len(labels))
    np.savez("inputs.npz", **{name: x[order[:HELD_OUT]] for name, x in data.items()})
    data["labels"] = np.array(list(labels.values()))
    np.savez("test.npz", **{name: x[order[:HELD_OUT]] for name, x in data.items()})
    np.savez("train.npz", **{name: x[order[HELD_OUT:]] for name, x in data.items()})


def compare(name: str) -> None:
    theirs = onnxruntime.InferenceSession(f"{name}.onnx").run(None, dict(np.load("inputs.npz")))[0]
    ours = np.load(f"{name}.npz")["logits"]
    accuracy = np.mean(theirs.argmax(1) == np.load("test.npz")["labels"])
    same = np.sum(theirs.argmax(1) == ours.argmax(1))
    print(
        f"{name}.onnx in ONNX Runtime: accuracy {accuracy:.3f}; {same} of {len(ours)} predictions "
        f"are ours, and the logits differ by {np.abs(theirs - ours).max():.1e} at most"
    )
    if same < len(ours):
        sys.exit("the predictions differ")


if __name__ == "__main__":
    if sys.argv[1] == "prepare":
        prepare()
    else:
        compare(sys.argv[2])
