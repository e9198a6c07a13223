"""Make look-alikes of other tools' exports, all of the same four harmless memes. Each returns the source to name."""

import io
import json
import tarfile
import zipfile

import pandas
import pyarrow
import pyarrow.parquet

from tests.fakes import square

# The name, the label and the split. One has not been judged.
MEMES = [("cat", 1, "train"), ("dog", 0, "train"), ("owl", 0, "test"), ("elk", None, "test")]
WORDS = {1: "Hateful", 0: "Not hateful"}


def image(path, name):
    """Save the image of the meme with this name."""
    names = [meme_name for meme_name, _, _ in MEMES]
    return square(path, seed=100 + names.index(name))


def write(path, content):
    """Save a string as it is, and anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1), "utf-8")
    return path


def frame(folder):
    """Save the memes' images in `img`, and return a data frame of their paths and labels."""
    for name, *_ in MEMES:
        image(folder / "img" / f"{name}.png", name)
    return pandas.DataFrame([{"image": f"img/{name}.png", "label": label} for name, label, _ in MEMES])


def clean_csv(folder):
    return write(folder / "memes.csv", frame(folder).to_csv(index=False))


def zipped(export):
    """Return a maker that packs what `export` makes into a zip archive."""

    def make(folder):
        source = export(folder / "unpacked")
        root = source if source.is_dir() else source.parent
        with zipfile.ZipFile(folder / "export.zip", "w") as archive:
            for file in sorted(root.rglob("*")):
                archive.write(file, file.relative_to(root))
        return folder / "export.zip"

    return make


def pandas_json(orient, index=None, **options):
    def make(folder):
        table = frame(folder).rename(columns=options.pop("names", {})).iloc[::-1]
        if index:
            table = table.set_index(index)
        return write(folder / "a.json", table.to_json(orient=orient, **options))

    return make


def _annotation(number, rater, answer, **more):
    result = [
        {"from_name": "topic", "to_name": "image", "type": "choices", "value": {"choices": ["animals", "weather"]}},
        {"from_name": "sentiment", "to_name": "image", "type": "choices", "value": {"choices": [answer]}},
    ]
    if rater % 2 == 0:  # the tool lists the answers in the order of the clicks
        result.reverse()
    return {"id": number, "completed_by": rater, "result": result, "was_cancelled": False} | more


def _tasks(folder, address):
    """Yield each task's number, its image's address, and its raters' answers, of which the first is wrong."""
    frame(folder)
    for number, (name, label, _) in enumerate(MEMES, 1):
        answers = [] if label is None else [WORDS[1 - label], WORDS[label], WORDS[label]]
        yield number, address.format(name=name, number=number), list(enumerate(answers, 1))


def label_studio_json(address):
    def make(folder):
        tasks = []
        for number, path, answers in _tasks(folder, address):
            annotations = [_annotation(10 * number + rater, rater, answer) for rater, answer in answers]
            annotations.append(_annotation(99, 9, WORDS[1], was_cancelled=True))
            task = {
                "id": number,
                "annotations": annotations,
                "predictions": [_annotation(0, 0, WORDS[1], model_version="1")],
                "file_upload": path.rpartition("/")[2],
                "data": {"image": path},
            }
            tasks.append(task)
        return write(folder / "project-1.json", tasks)

    return make


def label_studio_rows(folder):
    """Return the rows of a flat export: one for each annotation, and an empty one for a task without any."""
    rows = []
    for number, path, answers in _tasks(folder, "/data/upload/3/0a1b2c3{number}-{name}.png"):
        for rater, answer in answers or [(None, None)]:
            row = {
                "annotation_id": 10 * number + rater if rater else None,
                "annotator": rater,
                "id": number,
                "image": path,
                "lead_time": 1.5,
                "sentiment": answer,
                "topic": {"choices": ["animals", "weather"]} if answer else None,
            }
            rows.append(row)
    return rows


def label_studio_csv(folder):
    return write(folder / "project-1.csv", pandas.DataFrame(label_studio_rows(folder)).to_csv(index=False))


def cvat_xml(folder):
    lines = ['<?xml version="1.0" encoding="utf-8"?>', "<annotations><version>1.1</version><meta><task><labels>"]
    lines += [f"<label><name>{name}</name><type>tag</type></label>" for name in (*WORDS.values(), "blurry")]
    lines += ["</labels></task></meta>"]
    for number, (name, label, split) in enumerate(MEMES):
        image(folder / "images" / split / f"{name}.png", name)
        tags = [] if label is None else ["blurry", WORDS[label]][number % 2 :]
        lines += [f'<image id="{number}" name="{name}.png" subset="{split}" width="64" height="64">']
        lines += [*(f'<tag label="{tag}" source="manual">\n</tag>' for tag in tags), "</image>"]
    return write(folder / "annotations.xml", "\n".join([*lines, "</annotations>"]))


def class_folders(folder, name_of="{name}.png", unjudged="no_label"):
    for name, label, split in MEMES:
        class_name = {1: "hateful", 0: "not_hateful", None: unjudged}[label]
        image(folder / split / class_name / name_of.format(name=name), name)
    return folder


_ROBOFLOW = "{name}_png.rf." + "0123456789abcdef" * 2 + ".jpg"


def roboflow_one_hot(classes):
    """Return a maker whose columns are `classes`: the positive one, the negative one, and perhaps one for no label."""
    class_labels = (1, 0, None)[: len(classes)]

    def make(folder):
        for split in ("train", "test"):
            lines = [", ".join(["filename", *classes])]
            for name, label in _memes_in(split):
                file = _ROBOFLOW.format(name=name)
                image(folder / split / file, name)
                cells = ["1" if label == class_label else "0" for class_label in class_labels]
                lines.append(", ".join([file, *cells]))
            write(folder / split / "_classes.csv", "\n".join(lines))
        write(folder / "README.roboflow.txt", "Exported")
        return folder

    return make


def _memes_in(split):
    return [(name, label) for name, label, meme_split in MEMES if meme_split == split]


def imagefolder(suffix):
    def make(folder):
        for split in ("train", "test"):
            rows = []
            for name, label in _memes_in(split):
                image(folder / split / "a" / f"{name}.png", name)
                rows.append({"file_name": f"a/{name}.png", "label": -1 if label is None else label})
            table = pandas.DataFrame(rows)
            file = folder / split / f"metadata.{suffix}"
            if suffix == "jsonl":
                table.to_json(file, orient="records", lines=True)
            else:
                getattr(table, f"to_{suffix}")(file, index=False)
        return folder

    return make


def img2dataset(output):
    def make(folder):
        rows = []
        files = {}
        for number, (name, label, _) in enumerate(MEMES):
            key = f"{number:09}"
            content = image(folder.parent / "web" / f"{name}.png", name).read_bytes()
            row = {"label": label, "caption": f"a {name}", "url": f"https://example.org/{name}.png", "key": key}
            row |= {"status": "success", "error_message": None}
            rows.append(row)
            files |= {f"{key}.jpg": content, f"{key}.json": json.dumps(row).encode(), f"{key}.txt": name.encode()}
        write(folder / "00000_stats.json", {"count": 4})
        if output == "parquet":
            rows = [row | {"jpg": files[f"{row['key']}.jpg"]} for row in rows]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "00000.parquet")
        if output == "files":
            (folder / "00000").mkdir()
            for name, content in files.items():
                (folder / "00000" / name).write_bytes(content)
        if output == "webdataset":
            with tarfile.open(folder / "00000.tar", "w") as archive:
                for name, content in files.items():
                    header = tarfile.TarInfo(name)
                    header.size = len(content)
                    archive.addfile(header, io.BytesIO(content))
        return folder

    return make


def _chat(folder, names, prefix=""):
    """Return a Telegram chat with these memes, after three messages without an image."""
    sent = {"type": "message", "date": "2026-01-01T10:00:00", "from": "Pet club", "from_id": "channel77"}
    messages = [
        {"id": 1, "type": "service", "actor": "Pet club", "action": "create_channel", "text": ""},
        {"id": 2, **sent, "text": "see cat.png"},
        {"id": 3, **sent, "file": "voice/a.ogg", "text": ""},
    ]
    for name in names:
        if name == "dog":  # it is sent as a file
            path = f"{prefix}files/{name}.png"
            media = {"file": path, "file_name": "dog.png", "thumbnail": f"{path}_thumb.jpg"}
        else:
            path = f"{prefix}photos/{name}.png"
            media = {"photo": path}
        image(folder / path, name)
        square(folder / f"{path}_thumb.jpg")
        text = ["look at ", {"type": "bold", "text": "this"}, f" {name}"] if name == "owl" else f"look at this {name}"
        messages.append({"id": len(messages) + 1, **sent, **media, "text": text})
    return {"name": "Pet club", "type": "public_channel", "id": 77, "messages": messages}


def telegram(folder):
    return write(folder / "result.json", _chat(folder, [name for name, *_ in MEMES]))


def telegram_account(folder):
    square(folder / "profile_pictures/me.jpg")
    chats = [_chat(folder, ["cat", "dog"], "chats/chat_1/"), _chat(folder, ["owl", "elk"], "chats/chat_2/")]
    pictures = [{"date": "2026-01-01T10:00:00", "photo": "profile_pictures/me.jpg"}]
    return write(folder / "result.json", {"about": "", "profile_pictures": pictures, "chats": {"list": chats}})


def mastodon(folder):
    actor = "https://example.org/users/club"
    items = []
    for number, names in enumerate([["cat"], [], ["dog", "owl", "elk"]]):
        paths = [f"media_attachments/files/1/{number}/original/{name}.png" for name in names]
        for path, name in zip(paths, names, strict=True):
            image(folder / path, name)
        note = {"id": f"{actor}/statuses/{number}", "type": "Note", "content": "<p>look at</p><p>this &amp; that</p>"}
        note["attachment"] = [{"type": "Document", "url": f"/site/{path}", "name": "a pet"} for path in paths]
        items += [{"id": f"{note['id']}/activity", "type": "Create", "actor": actor, "object": note}]
    items += [{"id": f"{actor}/statuses/9/activity", "type": "Announce", "actor": actor, "object": f"{actor}/1"}]
    outbox = {"id": "outbox.json", "type": "OrderedCollection", "totalItems": 4, "orderedItems": items}
    return write(folder / "outbox.json", json.dumps(outbox))


def fiftyone(classes, entry=lambda label: label):
    def make(folder):
        labels = {}
        for name, label, _ in MEMES:
            image(folder / "data" / f"{name}.png", name)
            word = WORDS.get(label)
            if word is None:
                labels[name] = None
            else:
                labels[name] = entry(classes.index(word) if classes else word)
        return write(folder / "labels.json", json.dumps({"classes": classes, "labels": labels}))

    return make


_CLASSES = sorted(WORDS.values())  # the hateful one comes first


def keyed(shape):
    """Return a maker of the JSON document that `shape` makes of the memes' rows."""

    def make(folder):
        rows = json.loads(frame(folder).to_json(orient="records"))
        return write(folder / "a.json", shape(rows))

    return make


WITH_VERDICTS = {
    "Label Studio's JSON of uploads": label_studio_json("/data/upload/3/0a1b2c3{number}-{name}.png"),
    "Label Studio's JSON of local files": label_studio_json("/data/local-files/?d=my%20memes/img/{name}.png"),
    "Label Studio's JSON of a bucket": label_studio_json("s3://bucket/img/{name}.png"),
    "Label Studio's CSV": label_studio_csv,
    "Label Studio's JSON-MIN": lambda folder: write(folder / "a.json", label_studio_rows(folder)),
    "CVAT's XML": cvat_xml,
    "CVAT's folder": lambda folder: cvat_xml(folder).parent,
    "CVAT's zip": zipped(cvat_xml),
    "CVAT's ImageNet zip": zipped(class_folders),
    "Roboflow's folders": lambda folder: class_folders(folder, _ROBOFLOW, "Unlabeled"),
    "Roboflow's one-hot CSV": roboflow_one_hot(["hateful", "not_hateful", "Unlabeled"]),
    "Roboflow's one-hot CSV with an unknown class": roboflow_one_hot(["hate", "normal"]),
    "Roboflow's zip": zipped(roboflow_one_hot(["hateful", "not-hateful"])),
    "FiftyOne's class numbers": fiftyone(_CLASSES),
    "FiftyOne's class names": fiftyone(None),
    "FiftyOne's confidences": fiftyone(_CLASSES, lambda label: {"label": label, "confidence": 0.9}),
    "FiftyOne's lists": fiftyone(_CLASSES, lambda label: [{"label": label, "attributes": {}}]),
    "FiftyOne's folder": lambda folder: fiftyone(_CLASSES)(folder).parent,
    "FiftyOne's zip": zipped(fiftyone(_CLASSES)),
    "imagefolder of classes": class_folders,
    **{f"imagefolder with metadata.{suffix}": imagefolder(suffix) for suffix in ("csv", "jsonl", "parquet")},
    **{f"img2dataset's {output}": img2dataset(output) for output in ("files", "webdataset", "parquet")},
    **{f"pandas' {orient}": pandas_json(orient) for orient in ("columns", "index", "records", "split", "table")},
    **{f"pandas' {orient} by image": pandas_json(orient, "image") for orient in ("columns", "index", "split")},
    "pandas' lines": pandas_json("records", lines=True),
    "pandas' columns, indented": pandas_json("columns", indent=2),
    "rows under a key": keyed(lambda rows: {"version": 1, "data": {"items": rows}}),
    "rows by split": keyed(lambda rows: {"train": rows[:2], "test": rows[2:]}),
    "rows by id": keyed(lambda rows: {f"m{number}": row for number, row in enumerate(rows)}),
    "labels by image": keyed(lambda rows: {row["image"]: row["label"] for row in rows}),
    "lists by column": keyed(lambda rows: {name: [row[name] for row in rows] for name in rows[0]}),
}
CHATS = {"Telegram's chat": telegram, "Telegram's account": telegram_account, "Mastodon's outbox": mastodon}
