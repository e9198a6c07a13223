"""`vectors`: values that were computed elsewhere, and came in by `embed --vectors`."""

from collections.abc import Mapping

from memesift._core.records import Array, Identity, Reads
from memesift._core.spelling import argument
from memesift.embedder.encoder import Encoder, Traits
from memesift.embedder.protocols import UNKNOWN_SPACE_RANK, Advises, Part, SplitsIntoParts


class Vectors(Encoder, Advises, SplitsIntoParts):
    name = "vectors"
    traits = Traits(requestable=False, computed=False, search_rank=UNKNOWN_SPACE_RANK, perturbed=False)

    @classmethod
    def named(cls, feature: str, reads: Reads) -> Identity:
        """Return the identity of the imported feature of this name, which is all that tells it from others."""
        return Identity(
            encoder=cls.name, kind="vector", reads=reads, revision="", checkpoint="imported", options={"name": feature}
        )

    @property
    def _feature_name(self) -> str:
        return str(self.identity.options["name"])

    def refusal(self) -> str:
        vectors = argument("vectors", {self._feature_name: "FILE"})
        return (
            f"has no `{self._feature_name}` vector, which memesift can't compute. "
            f"Import it with embed {vectors}, and name that {argument('store')}"
        )

    def advice(self, name: str, command: str, known: Mapping[str, Identity]) -> str:
        return f"lack `{name}`. Import it with: {command.removesuffix('--features')}--vectors {name}=FILE"

    def parts(self, value: Array, *, detailed: bool) -> list[Part]:
        return [Part(self._feature_name)]
