import gc
import os

import pytest
import torch
from tiny import random_graph, save_backbone, save_encoder

import kgflat
from kgflat.models import MaskedConfig, MaskedPredictor, Seq2SeqConfig, Seq2SeqPredictor

os.environ |= {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
# Tensors this small gain nothing from threads, and lose much on a busy machine.
torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # every `fit` collects garbage, which would go through all that was imported


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["KGFLAT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("tied"))


@pytest.fixture(scope="session")
def untied_backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("untied"), tied=False)


@pytest.fixture
def build(backbone):
    """Makes an untrained predictor whose network has a say."""

    def build(graph=None, **settings):
        torch.manual_seed(0)
        config = Seq2SeqConfig(**{"backbone": backbone, "description_tokens": 4} | settings)
        predictor = Seq2SeqPredictor.pretrained(graph or random_graph(), config)
        predictor.network_weight.data.fill_(0.7)
        return predictor.eval()

    return build


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def build_masked(encoder):
    """Makes an untrained masked predictor."""

    def build_masked(graph=None, **settings):
        config = MaskedConfig(**{"backbone": encoder, "description_tokens": 4} | settings)
        return MaskedPredictor.pretrained(graph or random_graph(), config).eval()

    return build_masked


@pytest.fixture(scope="session")
def world_run(backbone, tmp_path_factory):
    """A run that tests only read."""
    run = tmp_path_factory.mktemp("runs") / "world"
    kgflat.fit("world", run, backbone=backbone, max_steps=6, data={"validation_queries": 40})
    return run


@pytest.fixture(params=["seq2seq", "masked"])
def any_build(request):
    return request.getfixturevalue({"seq2seq": "build", "masked": "build_masked"}[request.param])


@pytest.fixture(params=["both", "evidence alone", "network alone", "vocabulary", "temporal", "masked"])
def any_model(request, build):
    """An untrained predictor of each kind whose scores are made in another way."""
    if request.param == "masked":
        return request.getfixturevalue("build_masked")()
    settings = {
        "network alone": {"evidence": False},
        "vocabulary": {"evidence": False, "objective": "vocabulary"},
    }
    model = build(random_graph(temporal=request.param == "temporal"), **settings.get(request.param, {}))
    model.trust.fill_(request.param != "evidence alone")
    return model
