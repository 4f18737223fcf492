CREATE TABLE authors (
    id   INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL
);

CREATE TABLE articles (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    author_id INTEGER NOT NULL REFERENCES authors,
    title     TEXT NOT NULL,
    body      TEXT NOT NULL
);

-- It has one row.
CREATE TABLE site (
    id          TEXT NOT NULL,
    featured_id INTEGER REFERENCES articles ON DELETE SET NULL
);

INSERT INTO authors (name) VALUES ('Ada'), ('Alan'), ('Grace'), ('Barbara');

INSERT INTO articles (author_id, title, body) VALUES
    (1, 'Notes on an engine', 'It weaves numbers as a loom weaves leaves.'),
    (2, 'A very long tape', 'One square at a time is enough.'),
    (3, 'A moth in the relay', 'We taped it into the log.'),
    (4, 'On substitution', 'A caller should not notice.'),
    (3, 'How long is a nanosecond?', 'About thirty centimetres.');

INSERT INTO site (id, featured_id) VALUES (hex(randomblob(8)), 1);
