"""Define the catalog's tables, as the steps from one format to the next. A new store takes them all."""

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
-- Each rater's latest vote.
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
-- Each scored meme's latest result as JSON. Severity is 0 for allow, 1 for review and 2 for block.
-- Only format 2 writes `item` and `views`. The views serve a meme that has neither a layout nor a file.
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

_CONTENT = """
    picture_hash || '/' || iif(text_source IS 'given', coalesce(text_hash, ''), '') || '/' || coalesce(post_hash, '')
"""
# What some votes come to. One "not a meme" is enough to take it out, as in Badour and Brown.
_MAJORITY = """CASE
    WHEN sum(vote = 'not a meme') THEN 'not a meme'
    WHEN sum(vote = 'positive') > sum(vote = 'negative') THEN 'positive'
    WHEN sum(vote = 'positive') < sum(vote = 'negative') THEN 'negative'
    WHEN count(*) THEN 'tie'
END"""
# For `FROM votes GROUP BY content`: the last vote that settles, or else the majority.
OUTCOME = f"""iif(max(settles), (
    SELECT last.vote FROM votes AS last WHERE last.content = votes.content AND last.settles ORDER BY last.step DESC
), {_MAJORITY})"""
# The verdict on a meme's content.
VERDICT = f"(SELECT {OUTCOME} FROM votes WHERE votes.content = memes.content GROUP BY votes.content)"
# A label file's label gives way only once someone has voted on that very meme.
TAKES_VERDICT = "(given_label IS NULL OR verdict IS NOT NULL)"

FORMAT_4 = f"""
-- Copies have the same content: the same image, given text and post.
ALTER TABLE memes ADD COLUMN content TEXT GENERATED ALWAYS AS ({_CONTENT});
CREATE INDEX memes_by_content ON memes (content);
DROP INDEX decisions_by_item;
-- What the rater saw. The meme may have changed since.
ALTER TABLE history ADD COLUMN content TEXT;
UPDATE history SET content = (SELECT content FROM memes WHERE memes.key = meme);
CREATE INDEX history_by_content ON history (content);
-- Votes move from memes to contents. Their majority is the `verdict` of each meme with that content.
ALTER TABLE votes RENAME TO votes_on_memes;
CREATE TABLE votes (
    content TEXT NOT NULL,
    rater TEXT NOT NULL,
    vote TEXT NOT NULL,
    added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    PRIMARY KEY (content, rater)
);
INSERT OR REPLACE INTO votes SELECT content, rater, vote, old.added
    FROM votes_on_memes AS old JOIN memes ON meme = memes.key ORDER BY old.added, old.rowid;
DROP TABLE votes_on_memes;
CREATE INDEX votes_by_rater ON votes (rater);
UPDATE memes SET verdict = (SELECT {_MAJORITY} FROM votes WHERE votes.content = memes.content)
    WHERE content IN (SELECT content FROM votes) AND {TAKES_VERDICT};
-- A round of spot checks is drawn from the memes whose keys are above `after` and up to `last`.
CREATE TABLE rounds (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    after INTEGER NOT NULL,
    last INTEGER NOT NULL,
    added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ'))
);
-- The memes that a round put before moderators, each with its chance of that and its score at the time.
-- The stratum is 0 if it was flagged, or else -1 if it had a label. A spot check's is its band of scores, from 1.
-- A forgotten meme leaves its row without a `meme`, since the others' weights rest on it.
CREATE TABLE draws (
    round INTEGER NOT NULL REFERENCES rounds,
    meme INTEGER REFERENCES memes,
    stratum INTEGER NOT NULL,
    chance REAL NOT NULL,
    score REAL,
    dataset TEXT NOT NULL
);
CREATE INDEX draws_by_round ON draws (round, stratum);
CREATE INDEX draws_by_meme ON draws (meme);
-- Up to this key, a dataset's unlabelled memes were forgotten for their age. Those that are left are no fair sample.
CREATE TABLE thinned (dataset TEXT PRIMARY KEY, last INTEGER NOT NULL);
-- The folder of the model whose decisions make the review queue, relative to the store.
CREATE TABLE queue_model (folder TEXT NOT NULL)
"""

FORMAT_5 = """
-- A judge's probability that a content is one to flag. `question` is the key of the identity that answered, if any.
CREATE TABLE judge_labels (
    content TEXT PRIMARY KEY,
    probability REAL NOT NULL,
    judge TEXT NOT NULL,
    question TEXT NOT NULL
)
"""

FORMAT_6 = """
-- `step` is the vote's key in `history`, or 0 for an older vote. One that `settles` overrules the others.
-- `bank` is where it puts the meme.
ALTER TABLE votes ADD COLUMN step INTEGER NOT NULL DEFAULT 0;
ALTER TABLE votes ADD COLUMN settles INTEGER NOT NULL DEFAULT 0;
ALTER TABLE votes ADD COLUMN bank TEXT;
ALTER TABLE history ADD COLUMN settles INTEGER NOT NULL DEFAULT 0;
ALTER TABLE history ADD COLUMN bank TEXT;
-- How entries came into a bank. They match only while their addition is live: a list once all of it is in, and one
-- that came from votes on a `content` while the verdict on that agrees with the bank. Older entries have no addition.
CREATE TABLE additions (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    bank TEXT NOT NULL,
    is_live INTEGER NOT NULL,
    content TEXT,
    rater TEXT,
    reason TEXT,
    UNIQUE (content, bank)
);
ALTER TABLE known ADD COLUMN addition INTEGER REFERENCES additions;
CREATE INDEX known_by_addition ON known (addition);
-- The bank's entry that a decision matched.
ALTER TABLE decisions ADD COLUMN entry INTEGER;
CREATE INDEX decisions_by_entry ON decisions (entry) WHERE entry IS NOT NULL
"""

STEPS = (FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5, FORMAT_6)

PLACES = """
-- The folders that the store has been in. Any format may have this table or lack it.
CREATE TABLE IF NOT EXISTS places (path BLOB PRIMARY KEY)
"""

# Readers never write. Until a writer migrates an older store, these temporary views show it in the newest format.
_NO_LAYOUT = "NULL AS plain_text, NULL AS layout"
_NO_JUDGE_LABELS = {"judge_labels": "SELECT '' AS content, 0 AS probability, '' AS judge, '' AS question WHERE 0"}


def _stand_ins(memes: str, history: str = "main.history") -> dict[str, str]:
    """Return the queries of the views that show a store of format 3 or older in format 5, by table.

    `memes` and `history` are SQL for those two tables as format 3 has them.
    """
    votes = "main.votes AS old JOIN memes ON meme = memes.key"
    return {
        "memes": f"SELECT *, {_CONTENT} AS content FROM {memes}",
        "votes": f"SELECT content, rater, vote, max(old.added) AS added FROM {votes} GROUP BY content, rater",
        "history": f"SELECT old.*, content FROM {history} AS old JOIN memes ON meme = memes.key",
        "rounds": "SELECT 0 AS key, 0 AS after, 0 AS last, '' AS added WHERE 0",
        "draws": "SELECT 0 AS rowid, 0 AS round, 0 AS meme, 0 AS stratum, 0 AS chance, 0 AS score, "
        "'' AS dataset WHERE 0",
        "thinned": "SELECT '' AS dataset, 0 AS last WHERE 0",
        "queue_model": "SELECT '' AS folder WHERE 0",
        **_NO_JUDGE_LABELS,
    }


def _up_to_date(views: dict[str, str]) -> dict[str, str]:
    """Add the tables and columns of format 6 to views that show a store in format 5."""
    new_columns = {
        "votes": "0 AS step, 0 AS settles, NULL AS bank",
        "history": "0 AS settles, NULL AS bank",
        "known": "NULL AS addition",
        "decisions": "NULL AS entry",
    }
    widened = {
        table: f"SELECT *, {columns} FROM ({views.get(table, f'SELECT * FROM main.{table}')})"
        for table, columns in new_columns.items()
    }
    additions = "SELECT 0 AS key, '' AS bank, 0 AS is_live, '' AS content, '' AS rater, '' AS reason WHERE 0"
    return views | widened | {"additions": additions}


_AS_FORMAT_5 = {
    1: {
        **_stand_ins(
            memes=f"(SELECT *, NULL AS post, NULL AS post_hash, 1 AS text_is_trusted, {_NO_LAYOUT} FROM main.memes)",
            history="(SELECT rowid AS key, meme, rater, vote, added FROM main.votes)",
        ),
        "decisions": "SELECT 0 AS meme, 0 AS severity, 0 AS score, '' AS item, '' AS result, '' AS views WHERE 0",
        "held": "SELECT '' AS input, 0 AS meme WHERE 0",
    },
    2: _stand_ins(f"(SELECT *, NOT ({_IS_UPLOADED_TEXT}) AS text_is_trusted, {_NO_LAYOUT} FROM main.memes)"),
    3: _stand_ins("main.memes"),
    4: _NO_JUDGE_LABELS,
    5: {},
}
STAND_INS = {format: _up_to_date(views) for format, views in _AS_FORMAT_5.items()}
