CREATE EXTENSION IF NOT EXISTS pgcrypto;

-- Each tenant is a paper.
CREATE TABLE papers (
    tenant      text PRIMARY KEY,
    featured_id bigint
);

CREATE TABLE authors (
    tenant text NOT NULL DEFAULT current_setting('app.tenant') REFERENCES papers,
    id     bigint GENERATED ALWAYS AS IDENTITY,
    name   text NOT NULL,
    PRIMARY KEY (tenant, id)
);

CREATE TABLE articles (
    tenant    text NOT NULL DEFAULT current_setting('app.tenant'),
    id        bigint GENERATED ALWAYS AS IDENTITY,
    author_id bigint NOT NULL,
    title     text NOT NULL,
    body      text NOT NULL,
    PRIMARY KEY (tenant, id),
    FOREIGN KEY (tenant, author_id) REFERENCES authors
);

CREATE TABLE accounts (
    email         text PRIMARY KEY,
    password_hash text NOT NULL,
    tenant        text NOT NULL REFERENCES papers
);

CREATE TABLE sessions (
    token text PRIMARY KEY DEFAULT gen_random_uuid(),
    email text NOT NULL REFERENCES accounts ON DELETE CASCADE
);

-- No policy applies to a table's owner, so the service's queries take this role. A role belongs to the whole server.
DO $$ BEGIN CREATE ROLE publishing; EXCEPTION WHEN duplicate_object THEN END $$;
GRANT publishing TO CURRENT_USER;
GRANT SELECT, INSERT, UPDATE, DELETE ON papers, authors, articles, accounts, sessions TO publishing;

ALTER TABLE papers ENABLE ROW LEVEL SECURITY;
ALTER TABLE authors ENABLE ROW LEVEL SECURITY;
ALTER TABLE articles ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON papers USING (tenant = current_setting('app.tenant'));
CREATE POLICY own ON authors USING (tenant = current_setting('app.tenant'));
CREATE POLICY own ON articles USING (tenant = current_setting('app.tenant'));

-- This is all the invalidation that the service has.
SELECT cache.watch_all('public');

INSERT INTO papers VALUES ('times', 1), ('post', NULL);

INSERT INTO accounts SELECT 'editor@' || tenant || '.example', crypt('secret', gen_salt('bf')), tenant FROM papers;

INSERT INTO authors (tenant, name) VALUES ('times', 'Ada'), ('times', 'Alan'), ('times', 'Grace'), ('post', 'Barbara');

INSERT INTO articles (tenant, author_id, title, body) VALUES
    ('times', 1, 'Notes on an engine', 'It weaves numbers as a loom weaves leaves.'),
    ('times', 2, 'A very long tape', 'One square at a time is enough.'),
    ('times', 3, 'A moth in the relay', 'We taped it into the log.'),
    ('post', 4, 'On substitution', 'A caller should not notice.'),
    ('times', 3, 'How long is a nanosecond?', 'About thirty centimetres.');
