"""Which of PaddleOCR's recognisers reads a language, and where its files are."""

import re
from pathlib import Path

from memesift._core.errors import InputError
from memesift.embedder.checkpoints import hub

# ISO 639-1 codes, by the script's name in PaddleOCR.
SCRIPTS = {
    "arabic": "ar fa ps sd ug ur",
    "cyrillic": "ba be bg cv kk ky mk mn os ru sr tg tt uk",
    "devanagari": "hi mr ne sa",
    "korean": "ko",
    "ta": "ta",
    "te": "te",
    "th": "th",
}
_BUNDLED = (
    "af az bs ca cs cy da de el en es et eu fi fr ga gl hr hu id is it ja lt lv ms mt nl no pl pt ro sk sl sq sv sw tl "
    "tr uz vi zh"
)
_ALIASES = {"hangul": "korean", "tamil": "ta", "telugu": "te", "thai": "th"}


def scripts_of(languages: str) -> list[str]:
    """Return the scripts of these languages that the bundled recogniser can't read.

    `languages` are codes or scripts, with commas or plus signs between them.
    """
    known = dict(_ALIASES)
    for script, script_codes in SCRIPTS.items():
        for code in (script, *script_codes.split()):
            known[code] = script
    codes = re.split(r"[,+\s]+", languages.strip().lower())
    unknown = [code for code in codes if code not in known and code not in _BUNDLED.split()]
    if unknown:
        raise InputError(
            f"{languages}: expected a folder with a PaddleOCR recogniser, or languages such as ru+ar. None reads "
            f"{unknown[0]!r}. Beside Latin, Greek, Chinese and Japanese, there are: {' '.join(SCRIPTS.values())}"
        )
    return sorted({known[code] for code in codes if code in known})


def folder_of(script: str, revision: str | None = None) -> Path:
    """Return the folder of a script's recogniser, and download it if need be. The folder is named for its commit."""
    return hub.snapshot(
        f"PaddlePaddle/{script}_PP-OCRv5_mobile_rec_onnx", revision, ("inference.onnx", "inference.yml")
    )
