-- A chat history of format 1. Never edit it: every release must open it.
PRAGMA application_id = 1164730999;
PRAGMA user_version = 1;
PRAGMA journal_mode = wal;
CREATE TABLE chats (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL,
    system TEXT NOT NULL,
    pinned INTEGER NOT NULL DEFAULT 0,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    leaf INTEGER,
    deleted REAL
);
CREATE UNIQUE INDEX chats_by_name ON chats (name_key) WHERE deleted IS NULL;
CREATE INDEX chats_by_age ON chats (deleted, pinned, updated);
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    chat INTEGER NOT NULL REFERENCES chats,
    parent INTEGER,
    role TEXT NOT NULL,
    created REAL NOT NULL,
    ending TEXT,
    writer TEXT,
    details TEXT,
    text TEXT NOT NULL,
    reasoning TEXT NOT NULL,
    attachments TEXT
);
CREATE INDEX messages_by_parent ON messages (chat, parent);
CREATE INDEX messages_being_written ON messages (id) WHERE writer IS NOT NULL;
CREATE TABLE pieces (
    id INTEGER PRIMARY KEY,
    message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    text TEXT NOT NULL,
    reasoning TEXT NOT NULL
);
CREATE INDEX pieces_by_message ON pieces (message);
CREATE VIRTUAL TABLE words USING fts5 (
    text, prefix = '1 2 3', columnsize = 0,
    tokenize = "unicode61 remove_diacritics 0 categories 'L* N* M* Co So'"
);
CREATE TABLE revision (number INTEGER NOT NULL);
INSERT INTO chats (id, name, name_key, system, pinned, created, updated, leaf, deleted) VALUES
    (1, 'Café plan', 'café plan', 'Be brief.', 1, 1790000060.0, 1790000360.0, 5, NULL),
    (2, 'Killed', 'killed', '', 0, 1790000420.0, 1790000540.0, 7, NULL),
    (3, 'Deleted', 'deleted', '', 0, 1790000600.0, 1790000720.0, 9, 1790000780.0);
INSERT INTO messages (id, chat, parent, role, created, ending, writer, details, text, reasoning, attachments) VALUES
    (1, 1, NULL, 'user', 1790000120.0, NULL, NULL, NULL, 'Où aller ?', '', '[["notes.txt", "trains only"]]'),
    (2, 1, 1, 'assistant', 1790000180.0, 'stop', NULL, '{"model": "Model", "prompt_tokens": 90, "reply_tokens": 10, "first_token_s": 0.08, "tokens_per_s": 41.0, "reasoning_s": 4.0, "first_seen": null, "notes": ["A note."], "error": ""}', 'À Lyon.', 'Hm', NULL),
    (3, 1, 1, 'assistant', 1790000240.0, 'edited', NULL, '{"model": "Model", "prompt_tokens": 0, "reply_tokens": 0, "first_token_s": 0.0, "tokens_per_s": 0.0, "reasoning_s": 4.0, "first_seen": null, "notes": [], "error": ""}', 'À Paris.', 'Hm', NULL),
    (4, 1, 3, 'user', 1790000300.0, NULL, NULL, NULL, 'And then?', '', NULL),
    (5, 1, 4, 'assistant', 1790000360.0, 'length', NULL, '{"model": "Model", "prompt_tokens": 90, "reply_tokens": 10, "first_token_s": 0.08, "tokens_per_s": 41.0, "reasoning_s": 0.0, "first_seen": 4, "notes": [], "error": ""}', 'Home', '', NULL),
    (6, 2, NULL, 'user', 1790000480.0, NULL, NULL, NULL, 'Count', '', NULL),
    (7, 2, 6, 'assistant', 1790000540.0, 'writing', '1 1.0', '{"model": "Model", "prompt_tokens": 0, "reply_tokens": 0, "first_token_s": 0.0, "tokens_per_s": 0.0, "reasoning_s": 0.0, "first_seen": null, "notes": [], "error": ""}', '', '', NULL),
    (8, 3, NULL, 'user', 1790000660.0, NULL, NULL, NULL, 'Q', '', NULL),
    (9, 3, 8, 'assistant', 1790000720.0, 'stop', NULL, '{"model": "Model", "prompt_tokens": 90, "reply_tokens": 10, "first_token_s": 0.08, "tokens_per_s": 41.0, "reasoning_s": 0.0, "first_seen": null, "notes": [], "error": ""}', 'A', '', NULL);
INSERT INTO pieces (id, message, text, reasoning) VALUES
    (1, 7, 'One, ', ''),
    (2, 7, 'two', '');
INSERT INTO words (rowid, text) VALUES
    (4294967296, 'cafe plan'),
    (4294967297, 'ou aller ? notes.txt trains only'),
    (4294967298, 'a lyon.'),
    (4294967299, 'a paris.'),
    (4294967300, 'and then?'),
    (4294967301, 'home'),
    (8589934592, 'killed'),
    (8589934598, 'count'),
    (12884901888, 'deleted'),
    (12884901896, 'q'),
    (12884901897, 'a');
INSERT INTO revision (number) VALUES
    (26);
CREATE TRIGGER chat_added AFTER INSERT ON chats
    BEGIN UPDATE revision SET number = number + 1; END;
CREATE TRIGGER chat_changed AFTER UPDATE ON chats
    BEGIN UPDATE revision SET number = number + 1; END;
CREATE TRIGGER chat_removed AFTER DELETE ON chats
    BEGIN UPDATE revision SET number = number + 1; END;
