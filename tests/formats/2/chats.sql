-- A chat history of format 2. Never edit it: every release must open it.
PRAGMA application_id = 1164730999;
PRAGMA user_version = 2;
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
, tools TEXT);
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
, tool_rounds TEXT);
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
INSERT INTO chats VALUES (1, 'Tokyo', 'tokyo', '', 0, 1.7990846202070395947e+09, 1.79908462020761609079e+09, 2, NULL, '{"servers": ["time"], "left_out": [["time", "sleep"]], "allowed": [["426bd479e20b15de", "convert_time"]]}');
INSERT INTO messages VALUES (1, 1, NULL, 'user', 1.79908462020740580553e+09, NULL, NULL, NULL, 'Time in Tokyo?', '', NULL, NULL);
INSERT INTO messages VALUES (2, 1, 1, 'assistant', 1.79908462020761609079e+09, 'stop', NULL, '{"model": "Model", "prompt_tokens": 90, "reply_tokens": 10, "first_token_s": 0.08, "tokens_per_s": 41.0, "reasoning_s": 0.0, "first_seen": null, "notes": [], "error": ""}', 'Half past nine.', '', NULL, '[{"type": "reasoning", "text": "Hm"}, {"type": "text", "text": "Let me look."}, {"type": "tool_call", "id": "a1B2c3D4e", "name": "get_current_time", "text": "{\"timezone\": \"Tokyo\"}"}, {"type": "tool_result", "id": "a1B2c3D4e", "name": "get_current_time", "text": "Invalid timezone", "is_error": true}, {"type": "tool_call", "id": "f5G6h7I8j", "name": "get_current_time", "text": "{\"timezone\": \"Asia/Tokyo\"}"}, {"type": "tool_result", "id": "f5G6h7I8j", "name": "get_current_time", "text": "09:30 JST", "is_error": false}]');
INSERT INTO revision VALUES (7);
INSERT INTO words (rowid, text) VALUES (4294967296, 'tokyo');
INSERT INTO words (rowid, text) VALUES (4294967297, 'time in tokyo?');
INSERT INTO words (rowid, text) VALUES (4294967298, 'half past nine. let me look. get_current_time {"timezone": "tokyo"} invalid timezone get_current_time {"timezone": "asia/tokyo"} 09:30 jst');
CREATE TRIGGER chat_added AFTER INSERT ON chats
    BEGIN UPDATE revision SET number = number + 1; END;
CREATE TRIGGER chat_changed AFTER UPDATE ON chats
    BEGIN UPDATE revision SET number = number + 1; END;
CREATE TRIGGER chat_removed AFTER DELETE ON chats
    BEGIN UPDATE revision SET number = number + 1; END;
