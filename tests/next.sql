-- The migration that tests/build-next adds. It alters the tables that a running server is using.

ALTER TABLE runs ADD priority integer NOT NULL DEFAULT 0;
ALTER TABLE heads ADD region text;
ALTER TABLE parts ADD codec text;
ALTER TABLE log ADD codec text;
ALTER TABLE snapshots ADD taken_at timestamptz NOT NULL DEFAULT now();
ALTER TABLE sessions ADD label text;
ALTER TABLE servers ADD zone text;
CREATE TABLE labels (run uuid PRIMARY KEY, label text NOT NULL);
