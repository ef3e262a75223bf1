-- Replication carries no definitions, so both servers make these.

CREATE TABLE clicks (user_id bigint, url text, at timestamptz);
CREATE TABLE visits (
    user_id bigint, window_start timestamptz, window_end timestamptz, clicks bigint,
    PRIMARY KEY (user_id, window_start));
