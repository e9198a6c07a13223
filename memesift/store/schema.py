"""The catalog's tables, as the steps from one format to the next. A new store takes them all."""

FORMAT_1 = """
CREATE TABLE memes (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset TEXT NOT NULL,
    id TEXT NOT NULL,
    picture TEXT NOT NULL,
    text TEXT,
    text_source TEXT,
    given_label INTEGER,
    verdict TEXT,
    label INTEGER GENERATED ALWAYS AS (
        CASE WHEN verdict IS NULL THEN given_label WHEN verdict = 'positive' THEN 1 WHEN verdict = 'negative' THEN 0 END
    ),
    columns TEXT NOT NULL,
    listings TEXT NOT NULL,
    picture_hash TEXT NOT NULL,
    text_hash TEXT,
    both_hash TEXT,
    added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    UNIQUE (id, dataset)
);
CREATE INDEX memes_by_picture ON memes (picture_hash);
CREATE INDEX memes_by_text ON memes (text_hash);
CREATE INDEX memes_by_both ON memes (both_hash);
CREATE INDEX memes_by_label ON memes (label) WHERE label IS NOT NULL;
-- Each rater's latest vote. Their majority is the meme's `verdict`.
CREATE TABLE votes (
    meme INTEGER NOT NULL REFERENCES memes,
    rater TEXT NOT NULL,
    vote TEXT NOT NULL,
    added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    PRIMARY KEY (meme, rater)
);
CREATE TABLE banks (name TEXT PRIMARY KEY, action TEXT NOT NULL);
-- The banks' entries.
CREATE TABLE known (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    bank TEXT NOT NULL REFERENCES banks,
    meme INTEGER REFERENCES memes,
    picture_hash TEXT,
    pdq TEXT,
    printed TEXT,
    text TEXT,
    added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ'))
);
CREATE INDEX known_by_meme ON known (meme, pdq);
-- Hashes of the ids that were forgotten in the last 30 days.
CREATE TABLE forgotten (mark TEXT PRIMARY KEY, time REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX forgotten_by_time ON forgotten (time);
-- Each identity as JSON, the shape of its rows, how many are committed, and how many its index holds.
CREATE TABLE identities (
    key TEXT PRIMARY KEY,
    identity TEXT NOT NULL,
    shape TEXT,
    rows INTEGER NOT NULL DEFAULT 0,
    indexed_rows INTEGER NOT NULL DEFAULT 0,
    index_checksum INTEGER
);
CREATE TABLE features (name TEXT PRIMARY KEY, identity TEXT NOT NULL REFERENCES identities);
-- From an identity and an input's hash to its array row, text and details, with a CRC-32 of them all.
CREATE TABLE entries (
    identity TEXT NOT NULL REFERENCES identities,
    input TEXT NOT NULL,
    row INTEGER,
    text TEXT,
    details TEXT,
    checksum INTEGER NOT NULL,
    PRIMARY KEY (input, identity)
);
CREATE UNIQUE INDEX entries_by_row ON entries (identity, row);
-- Vectors of the built-in policy's lines, so that `train` needs no encoder.
CREATE TABLE prompts (
    identity TEXT NOT NULL,
    text TEXT NOT NULL,
    vector BLOB NOT NULL,
    checksum INTEGER NOT NULL,
    PRIMARY KEY (identity, text)
);
-- Deleted rows that are still to be erased from the files.
CREATE TABLE tombstones (identity TEXT NOT NULL REFERENCES identities, row INTEGER NOT NULL)
"""

FORMAT_2 = """
-- The words posted beside the image.
ALTER TABLE memes ADD COLUMN post TEXT;
ALTER TABLE memes ADD COLUMN post_hash TEXT;
CREATE INDEX memes_by_post ON memes (post_hash) WHERE post_hash IS NOT NULL;
-- Each scored meme's latest result as JSON. Severity is 0 for allow, 1 for review and 2 for block. Copies of one
-- meme have the same `item`. Only format 2 writes `views`, which serve a meme that has neither a layout nor a file.
CREATE TABLE decisions (
    meme INTEGER PRIMARY KEY REFERENCES memes,
    severity INTEGER NOT NULL,
    score REAL NOT NULL,
    item TEXT NOT NULL,
    result TEXT NOT NULL,
    views TEXT
);
CREATE INDEX decisions_flagged ON decisions (severity, score) WHERE severity > 0;
CREATE INDEX decisions_by_item ON decisions (item) WHERE severity > 0;
-- The inputs of a meme's further views, whose values stay as long as it does.
CREATE TABLE held (input TEXT NOT NULL, meme INTEGER NOT NULL REFERENCES memes, PRIMARY KEY (input, meme));
CREATE INDEX held_by_meme ON held (meme);
-- Every vote as it was cast. One that is NULL takes the rater's last back.
CREATE TABLE history (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    meme INTEGER NOT NULL REFERENCES memes,
    rater TEXT NOT NULL,
    vote TEXT,
    added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ'))
);
CREATE INDEX history_by_meme ON history (meme);
CREATE INDEX votes_by_rater ON votes (rater);
INSERT INTO history (meme, rater, vote, added) SELECT meme, rater, vote, added FROM votes ORDER BY added, rowid
"""

# Format 2 let any given text take the place of OCR. That of an unlabelled meme which `score` read came with an upload.
_IS_UPLOADED_TEXT = """text_source IS 'given' AND given_label IS NULL AND EXISTS (
    SELECT 1 FROM decisions WHERE meme = memes.key AND json_extract(result, '$.whole_only') IS NULL
)"""

FORMAT_3 = f"""
-- The text without disguises, where that differs. `text_hash` is then the hash of this.
ALTER TABLE memes ADD COLUMN plain_text TEXT;
-- Whether a given text takes the place of OCR.
ALTER TABLE memes ADD COLUMN text_is_trusted INTEGER NOT NULL DEFAULT 1;
-- The image's frames, panels and tiles as JSON, from which the meme's views follow. NULL until its file is read again.
ALTER TABLE memes ADD COLUMN layout TEXT;
UPDATE memes SET text_is_trusted = 0 WHERE {_IS_UPLOADED_TEXT}
"""

STEPS = (FORMAT_1, FORMAT_2, FORMAT_3)

PLACES = """
-- The folders that the store has been in. Any format may have this table or lack it.
CREATE TABLE IF NOT EXISTS places (path BLOB PRIMARY KEY)
"""

# Readers never write. Until a writer migrates an older store, these temporary views show it in the newest format.
_NO_LAYOUT = "NULL AS plain_text, NULL AS layout"
STAND_INS = {
    1: {
        "memes": f"SELECT *, NULL AS post, NULL AS post_hash, 1 AS text_is_trusted, {_NO_LAYOUT} FROM main.memes",
        "decisions": "SELECT 0 AS meme, 0 AS severity, 0 AS score, '' AS item, '' AS result, '' AS views WHERE 0",
        "held": "SELECT '' AS input, 0 AS meme WHERE 0",
        "history": "SELECT rowid AS key, meme, rater, vote, added FROM votes",
    },
    2: {"memes": f"SELECT *, NOT ({_IS_UPLOADED_TEXT}) AS text_is_trusted, {_NO_LAYOUT} FROM main.memes"},
}
