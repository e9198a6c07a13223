"""From a picture's file to what the encoders take: in the caller's thread, or for a GPU in worker processes."""

from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from functools import cache
from typing import Any

from memesift.embedder.runner import Runner
from memesift.embedder.threads import cores
from memesift.errors import ItemError
from memesift.records import Identity
from memesift.sources import pictures

_SHORT_JOB = 2000  # inputs. Starting the processes takes seconds


def side_for(identity: Identity) -> int:
    return int(identity.options.get("decoded_side", 0))


def prepare(content: bytes, identities: Sequence[Identity], runner: Runner) -> dict[str, Any]:
    """By identity key. Without identities, it only checks that the picture decodes."""
    if runner.on_gpu and runner.encoded >= _SHORT_JOB and len(identities) == 1:
        (identity,) = identities
        if resizer := getattr(runner.encoder(identity), "resizer", None):
            try:
                return {identity.key: _in_process(content, resizer)}
            except BrokenExecutor:  # a worker died, perhaps on another picture
                pass
    decoded = {side: pictures.decode(content, side) for side in {*map(side_for, identities)} or {0}}
    return {identity.key: runner.prepare(identity, decoded[side_for(identity)]) for identity in identities}


def _in_process(content: bytes, resizer: Any) -> Any:
    """Threads share one interpreter, which can't decode as fast as a GPU encodes."""
    from joblib.externals.loky import get_reusable_executor  # unlike Python's own, it never reruns the user's script

    pool = get_reusable_executor(min(16, cores()), env={"OMP_NUM_THREADS": "1"})
    return resizer.as_batch(pool.submit(_resized, content, type(resizer), resizer.folder).result())


def _resized(content: bytes, kind: type, folder: object) -> Any:
    picture = pictures.decode(content)
    try:
        return _resizer(kind, folder)(picture)
    except Exception as error:  # one odd picture must not end the job
        raise ItemError(f"`image` failed on it: {type(error).__name__}: {str(error)[:300]}") from error


@cache
def _resizer(kind: type, folder: object) -> Any:
    return kind(folder)
