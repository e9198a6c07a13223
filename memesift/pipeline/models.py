"""Load a model for use on new pictures."""

from memesift.errors import InputError
from memesift.heads.model import Model
from memesift.pipeline.arguments import PathLike
from memesift.sources.pictures import DECODER_VERSION


def load_model(folder: PathLike) -> Model:
    trained = Model.load(folder)
    if any(identity.decoder not in (None, DECODER_VERSION) for identity in trained.features.values()):
        raise InputError("This model's pictures were decoded by another version of memesift. Use that version.")
    return trained
