"""Define the errors that a user can cause or meet."""


class MemesiftError(Exception):
    """The work failed. The message says why and what to do."""


class InputError(MemesiftError):
    """The call was wrong, or an input can't be used at all."""


class NotFoundError(InputError):
    """What a request to the service names is not in the store, or not any more."""


class ItemError(InputError):
    """One row or image can't be used. Batch commands list it as a `Problem` and go on."""


class EncodingError(ItemError):
    """An encoder failed on one input."""


class StoreError(MemesiftError):
    """A store is damaged or can't be written."""


class CheckpointError(MemesiftError):
    """A checkpoint can't be fetched or loaded."""


class PluginError(InputError):
    """An encoder, head or estimator from outside memesift is absent, broken or not trusted."""


def require(condition: object, rule: str) -> None:
    """Raise `AssertionError` if a plug-in breaks this rule of its contract. Unlike `assert`, it holds under `-O`."""
    if not condition:
        raise AssertionError(f"The contract is broken: {rule}.")
