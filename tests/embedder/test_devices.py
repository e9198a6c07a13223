"""What a GPU would do, as far as a CPU can show it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from memesift.embedder import judges
from memesift.embedder.runner import Runner
from memesift.embedder.runtime import devices
from memesift.embedder.runtime.probes import probes
from memesift.pipeline.engine.feature_specs import choose_features
from tests.embedder.helpers import encoder

ONE_PASS = ["image={siglip}", "image.clip={clip}", "image.fast={siglip}+fast", "image.cnn={cnn}", "sbert={sbert}"]
ONE_PASS += ["stance={stance}", "git={git}", "tokens={git}", "judge={nli}"]
# These decide on the host what to compute next.
STEPWISE = ["segments={cnn}", "caption={git}", "caption.blip={blip}", "judge.vlm={vlm}", "ocr"]


def test_every_encoder_and_fine_tuned_head_runs_on_a_stand_in_device(tiny):
    checkpoints = json.dumps(tiny, default=str)
    command = [sys.executable, "-m", "tests.embedder.stand_in_device", checkpoints, json.dumps(ONE_PASS + STEPWISE)]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    assert report.pop("refuses mixed operands")
    assert min(counts["operations"] for counts in report.values()) > 50

    for name in ("git head", "bilstm head"):
        counts = report.pop(name)
        assert counts["difference"] < 1e-4, name
        assert counts["waits"] == 1, name
    for name, counts in report.items():
        assert counts["likeness"] > 0.999, name
    for name in ["text", *(request.partition("=")[0] for request in ONE_PASS)]:
        assert report[name]["while_queueing"] == 0, name
        assert report[name]["waits"] == 1, name
    assert report["segments"]["waits"] == 3


def test_a_tower_gives_up_float16_when_a_later_input_overflows(tiny, monkeypatch):
    monkeypatch.setattr(devices, "half_types", lambda device: [torch.float16])
    identity = choose_features([f"image={tiny['siglip']}"], {})["image"]
    runner = Runner("cpu")
    inputs = [runner.prepare(identity, image) for image in probes(2)]
    expected = runner.encode(identity, inputs)
    tower = runner.encoder(identity).tower
    assert tower.dtype == torch.float16

    def overflow(module, inputs, outputs):
        return outputs * (np.inf if outputs.dtype == torch.float16 else 1)

    tower.network.vision_model.encoder.layers[1].mlp.register_forward_hook(overflow)
    values = runner.encode(identity, inputs)
    assert tower.dtype == torch.float32
    assert values[0].array == pytest.approx(expected[0].array, abs=0.02)


def test_segments_run_without_tf32(tiny):
    segments = encoder(f"segments={tiny['cnn']}")
    before = torch.backends.cudnn.conv.fp32_precision
    seen = set()
    segments._network.conv1.register_forward_hook(lambda *_: seen.add(torch.backends.cudnn.conv.fp32_precision))
    segments.encode([segments.preprocess(probes(1)[0])])
    assert seen == {"ieee"}
    assert torch.backends.cudnn.conv.fp32_precision == before


def test_a_vision_judge_does_not_take_a_lack_of_memory_for_a_refused_cache(tiny, monkeypatch):
    def answers(self, memes, questions, *, share):
        if share:
            raise RuntimeError("CUDA out of memory")
        return torch.zeros(1, len(questions))

    monkeypatch.setattr(judges, "MIN_YES_OR_NO", 0)
    judge = encoder(f"judge={tiny['vlm']}")
    monkeypatch.setattr(judges.VisionJudge, "_answers", answers)
    (loaded,) = (value for value in vars(judge).values() if isinstance(value, judges.VisionJudge))
    with pytest.raises(RuntimeError, match="out of memory"):
        loaded._cache_works()
