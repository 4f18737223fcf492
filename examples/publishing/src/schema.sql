CREATE TABLE authors (
    id   bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    name text NOT NULL
);

CREATE TABLE articles (
    id        bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    author_id bigint NOT NULL REFERENCES authors,
    title     text NOT NULL,
    body      text NOT NULL
);

-- It has one row.
CREATE TABLE site (
    featured_id bigint REFERENCES articles ON DELETE SET NULL
);

-- This is all the invalidation that the service has.
SELECT cache.watch('authors', 'author:{id}');
SELECT cache.watch('articles', 'article:{id}', 'articles-by:{author_id}', 'articles');
SELECT cache.watch('site', 'featured');

INSERT INTO authors (name) VALUES ('Ada'), ('Alan'), ('Grace'), ('Barbara');

INSERT INTO articles (author_id, title, body) VALUES
    (1, 'Notes on an engine', 'It weaves numbers as a loom weaves leaves.'),
    (2, 'A very long tape', 'One square at a time is enough.'),
    (3, 'A moth in the relay', 'We taped it into the log.'),
    (4, 'On substitution', 'A caller should not notice.'),
    (3, 'How long is a nanosecond?', 'About thirty centimetres.');

INSERT INTO site (featured_id) VALUES (1);
