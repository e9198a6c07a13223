"""How often text in a script that OCR lacks is noticed, and how often English memes are taken for that.

    python -m bench.unread --fonts FOLDER

Harmless phrases are drawn on HarMeme images whose own text was blurred away, in Noto Sans, which FOLDER must
hold. The English memes are HarMeme's validation split, as they are. The rule was set on the training split, with
other phrases (--tuning). Intervals are Wilson's.
"""

import json
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageFont
from scipy.stats import binomtest

from bench import common
from memesift._core.records import Value
from memesift.embedder.runner import Runner
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.sources import image_decoding

PHRASES = {
    "NotoSans": "когда наконец пришла пятница|а кот снова спит на диване|завтра будет хорошая погода|я просто хотел "  # noqa: RUF001
    "выпить чаю|понедельник день тяжёлый|кто съел мой бутерброд|мама сказала надеть шапку|опять забыл купить хлеб",
    "NotoSansArabic": "عندما يأتي يوم الجمعة|والقطة نائمة على الأريكة|الطقس جميل غدا|أريد فقط كوبا من الشاي|"
    "نسيت أن أشتري الخبز|من أكل شطيرتي|صباح الخير يا صديقي|الحافلة تأخرت مرة أخرى",
    "NotoSansDevanagari": "जब आखिरकार शुक्रवार आया|और बिल्ली फिर सो रही है|कल मौसम अच्छा रहेगा|मुझे बस चाय चाहिए|"
    "मेरा समोसा किसने खाया|आज फिर बस छूट गई|माँ ने कहा स्वेटर पहनो|रोटी लाना भूल गया",
}
SCRIPTS = dict(zip(PHRASES, ("Cyrillic", "Arabic", "Devanagari"), strict=True))


def printed_on(scene: Image.Image, lines: list[str], font: Path, rng: random.Random) -> Image.Image:
    image = scene.resize((512, 512)).filter(ImageFilter.GaussianBlur(12))
    face, upper = ImageFont.truetype(font, rng.randint(18, 28)), rng.random() < 0.5
    for line, middle in zip(lines, (50, 460), strict=False):
        style = {"font": face, "anchor": "mm", "fill": "white", "stroke_width": 2, "stroke_fill": "black"}
        ImageDraw.Draw(image).text((256, middle), line.upper() if upper else line, **style)
    return image


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--fonts", type=Path, required=True)
    parser.add_argument("--tuning", action="store_true")
    args = parser.parse_args()
    folder, rng, runner, ocr = args.data / "harmeme", random.Random(0), Runner("cpu"), ocr_identity()
    rows = (folder / "annotations" / f"{'train' if args.tuning else 'val'}.jsonl").read_text("utf-8").splitlines()
    names = [json.loads(row)["image"] for row in rng.sample(rows, 177)]
    sets = {"English": [image_decoding.decode(image_decoding.read(folder / "images" / name)) for name in names]}
    for font, phrases in PHRASES.items():
        own, file = phrases.split("|")[int(args.tuning) :: 2], args.fonts / f"{font}-Bold.ttf"
        scenes = rng.sample(sets["English"], 30)
        sets[SCRIPTS[font]] = [printed_on(scene, rng.sample(own, rng.randint(1, 2)), file, rng) for scene in scenes]
    for name, memes in sets.items():
        values = [runner.encode(ocr, [runner.prepare(ocr, image)])[0] for image in memes]
        count = sum(bool(value.details and value.details["unread"]) for value in values if isinstance(value, Value))
        low, high = binomtest(count, len(memes)).proportion_ci(method="wilson")
        print(f"{name}: {count} of {len(memes)} are unread ({low:.0%} to {high:.0%})")


if __name__ == "__main__":
    main()
