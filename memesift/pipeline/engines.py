"""Where the encoders run."""

from memesift.errors import InputError
from memesift.pipeline.featurise import Featuriser


def engine_named(name: str) -> type[Featuriser]:
    if name == "local":
        return Featuriser
    if name != "ray":
        raise InputError(f"--engine {name}: expected local or ray")
    try:
        from memesift.pipeline.on_ray import RayFeaturiser
    except ModuleNotFoundError as error:
        raise InputError(f"--engine ray needs {error.name}. In memesift's folder, run: pip install '.[ray]'") from error
    return RayFeaturiser
