"""`vectors`: values that were computed elsewhere, and came in by `embed --vectors`."""

from collections.abc import Mapping

from memesift._core.records import Array, Identity, Reads
from memesift.embedder.encoder import Encoder, Traits
from memesift.embedder.protocols import UNKNOWN_SPACE_RANK, Advises, Part, SplitsIntoParts


class Vectors(Encoder, Advises, SplitsIntoParts):
    name = "vectors"
    traits = Traits(requestable=False, computed=False, search_rank=UNKNOWN_SPACE_RANK, perturbed=False)

    @classmethod
    def named(cls, feature: str, reads: Reads) -> Identity:
        """Nothing but its name tells one imported feature from another."""
        return Identity(cls.name, "vector", reads, revision="", checkpoint="imported", options={"name": feature})

    @property
    def _feature(self) -> str:
        return str(self.identity.options["name"])

    def refusal(self) -> str:
        return (
            f"has no `{self._feature}` vector, which memesift can't compute. "
            f"Import it with embed --vectors {self._feature}=FILE, and name that --store"
        )

    def advice(self, name: str, command: str, known: Mapping[str, Identity]) -> str:
        return f"lack `{name}`. Import it with: {command.removesuffix('--features')}--vectors {name}=FILE"

    def parts(self, value: Array, *, detailed: bool) -> list[Part]:
        return [Part(self._feature)]
