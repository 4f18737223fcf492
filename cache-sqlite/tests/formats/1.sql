-- A file in format 1. Once released, this is never edited.
PRAGMA journal_mode = WAL;
PRAGMA application_id = 1667326824;
PRAGMA user_version = 1;
    CREATE TABLE records (
        key        TEXT NOT NULL UNIQUE,
        token      INTEGER NOT NULL,
        -- In milliseconds since 1970.
        expires_at INTEGER NOT NULL,
        bytes      BLOB NOT NULL
    );
    CREATE INDEX records_by_expiry ON records (expires_at);
INSERT INTO records VALUES ('kept', -1, 32503680000000, x'00ff'), ('expired', 7, 1000, x'');
