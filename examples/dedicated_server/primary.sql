-- First, on the application's server, which needs wal_level = logical and no extension.

\ir tables.sql

-- With only inserts published, each server can delete old clicks when it likes.
CREATE PUBLICATION clicks FOR TABLE clicks WITH (publish = 'insert');
