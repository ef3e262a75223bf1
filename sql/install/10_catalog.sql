-- flow's own tables.  Only code that runs as the extension's owner uses them.
-- Those that are dumped have no foreign keys, as a parallel restore loads them in any order.
-- src/base/rows.c knows their indexes by name.
-- Times use the infinities, not NULL, for "none yet" and "never".

CREATE SEQUENCE flow.object_id AS int;

CREATE TABLE flow.pipeline (
    id int PRIMARY KEY DEFAULT nextval('flow.object_id'),
    name text NOT NULL UNIQUE,
    owner regrole NOT NULL,
    spec jsonb NOT NULL,
    workers int NOT NULL
        GENERATED ALWAYS AS (coalesce(spec -> 'settings' -> 'workers', spec -> 'workers')::int) STORED,
    settings jsonb NOT NULL GENERATED ALWAYS AS (spec -> 'settings') STORED,
    state text NOT NULL DEFAULT 'unknown',
    until_idle boolean NOT NULL DEFAULT false,
    redriving boolean NOT NULL DEFAULT false,  -- it may have marked dead letters
    version bigint NOT NULL DEFAULT 0,   -- new with each change of state or plans
    installed bigint NOT NULL DEFAULT 0,  -- counts the changes of plans
    schedule text,  -- of its job in pg_cron
    encoding name NOT NULL DEFAULT getdatabaseencoding()  -- that its keys were hashed in
);

-- What is installed of a spec.  The kinds are source, stream (one with a log), throttler,
-- timers, computation and sink.  A source with a handler is a source and a computation.
CREATE TABLE flow.part (
    id int PRIMARY KEY DEFAULT nextval('flow.object_id'),
    pipeline int NOT NULL,
    name text NOT NULL,
    kind text NOT NULL,
    plan jsonb NOT NULL,
    UNIQUE (pipeline, kind, name)
);

-- The end of a source's or a stream's log.  capture.c reads the first three columns by number.
CREATE TABLE flow.log (
    id int PRIMARY KEY,
    pipeline int NOT NULL,
    relation regclass,  -- that has the capture trigger, once it does
    opened boolean NOT NULL DEFAULT false,
    ended boolean NOT NULL DEFAULT false,
    position bigint NOT NULL DEFAULT 0,
    arrival timestamptz NOT NULL DEFAULT '-infinity',  -- a stream's is its system watermark
    scanned_at timestamptz NOT NULL DEFAULT '-infinity',
    messages bigint NOT NULL DEFAULT 0,
    duplicates bigint NOT NULL DEFAULT 0,
    rate float8 NOT NULL DEFAULT 0,  -- these two are a source's FlowRate
    rate_at timestamptz NOT NULL DEFAULT '-infinity',
    backfill_end bigint NOT NULL DEFAULT 0,  -- a position
    backfill_rows bigint NOT NULL DEFAULT 0,
    -- The rest is a FlowSourceTime.  A stream's "newest" is its lanes' last_event.
    watermark timestamptz NOT NULL DEFAULT '-infinity',
    newest timestamptz NOT NULL DEFAULT '-infinity',
    behind bigint NOT NULL DEFAULT 0,
    greatest timestamptz NOT NULL DEFAULT '-infinity',
    quiet_since timestamptz NOT NULL DEFAULT '-infinity',
    idle boolean NOT NULL DEFAULT false,
    future_messages bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);
CREATE UNIQUE INDEX log_pipeline_id_idx ON flow.log (pipeline, id);

-- The arrival of the last row that has been trimmed from a source's log.
CREATE TABLE flow.trimmed (log int PRIMARY KEY, arrival timestamptz NOT NULL) WITH (fillfactor = 50);

-- One partition's FlowProgress in a stream that it writes.
CREATE TABLE flow.lane (
    log int,
    partition int,
    watermark timestamptz NOT NULL,
    system timestamptz NOT NULL,
    greatest timestamptz NOT NULL,
    last_event timestamptz NOT NULL,
    idle boolean NOT NULL,
    ended boolean NOT NULL,
    PRIMARY KEY (log, partition)
) WITH (fillfactor = 50);

-- The parts with jobs that a source's rows reach, directly or not.  The allowed_lateness of windows
-- on the way keeps their watermarks up to "delay" behind.
CREATE TABLE flow.feeds (log int, part int, delay bigint NOT NULL, PRIMARY KEY (log, part));

-- A partition: the keys whose hash is at least lower_key and less than upper_key.
CREATE TABLE flow.job (
    part int,
    partition int,
    lower_key bigint NOT NULL,
    upper_key bigint NOT NULL,
    epoch bigint NOT NULL DEFAULT 0,
    skip jsonb,  -- by id, the error to set a message aside with; an empty one to pass it over
    redriven_to bigint,  -- if it has dead letters to redrive: the id of the last that it has passed
    watermark timestamptz NOT NULL DEFAULT '-infinity',
    system timestamptz NOT NULL DEFAULT '-infinity',
    await_event timestamptz NOT NULL DEFAULT 'infinity',
    await_clock timestamptz NOT NULL DEFAULT 'infinity',
    held bigint NOT NULL DEFAULT 0,
    throttled boolean NOT NULL DEFAULT false,
    done boolean NOT NULL DEFAULT false,
    -- The sums of its epochs' FlowEffort.
    read_time bigint NOT NULL DEFAULT 0,
    process_time bigint NOT NULL DEFAULT 0,
    write_time bigint NOT NULL DEFAULT 0,
    commit_time bigint NOT NULL DEFAULT 0,
    cache_lookups bigint NOT NULL DEFAULT 0,
    cache_misses bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (part, partition)
) WITH (fillfactor = 50);

-- A FlowCursor.  The "released" columns are a FlowPlace.
CREATE TABLE flow.cursor (
    part int,
    partition int,
    log int,
    position bigint NOT NULL,
    replay_from bigint NOT NULL,
    releasing boolean NOT NULL DEFAULT false,
    released_time timestamptz NOT NULL DEFAULT '-infinity',
    released_origin bigint NOT NULL DEFAULT -9223372036854775808,
    released_path text,
    released_position bigint NOT NULL DEFAULT -1,
    PRIMARY KEY (part, partition, log)
) WITH (fillfactor = 50);
CREATE UNIQUE INDEX cursor_log_idx ON flow.cursor (log, part, partition);

-- A FlowHeadStart.
CREATE TABLE flow.head_start (
    part int NOT NULL,
    partition int NOT NULL,
    log int NOT NULL,
    lower_key bigint NOT NULL,
    upper_key bigint NOT NULL,
    position bigint NOT NULL,
    released_time timestamptz NOT NULL,
    released_origin bigint NOT NULL DEFAULT -9223372036854775808,
    released_path text,
    released_position bigint NOT NULL DEFAULT -1
);
CREATE INDEX ON flow.head_start (part, partition, log);
ALTER TABLE flow.head_start REPLICA IDENTITY FULL;

-- Where a partition's pass over its keys has got to; see src/ops/visit.c.
CREATE TABLE flow.visit (
    part int,
    partition int,
    phase int NOT NULL,
    began timestamptz NOT NULL,
    after text[],
    at_end boolean NOT NULL,
    passed bigint NOT NULL,
    expected bigint NOT NULL,
    PRIMARY KEY (part, partition)
) WITH (fillfactor = 50);

-- What a stage has had from a stream (with output ''), and what that led to in each output.
CREATE TABLE flow.tally (
    part int,
    partition int,
    input text,
    output text,
    kind text NOT NULL,  -- message, timer, visit or expiry
    messages bigint NOT NULL DEFAULT 0,
    bytes bigint NOT NULL DEFAULT 0,
    late bigint NOT NULL DEFAULT 0,
    late_at timestamptz NOT NULL DEFAULT '-infinity',  -- when the last of those came
    skipped bigint NOT NULL DEFAULT 0,
    dead_letters bigint NOT NULL DEFAULT 0,
    rate float8 NOT NULL DEFAULT 0,  -- these two are a FlowRate
    rate_at timestamptz NOT NULL DEFAULT '-infinity',
    PRIMARY KEY (part, partition, input, output)
) WITH (fillfactor = 50);

-- dead_letter.c writes these columns in this order.
CREATE SEQUENCE flow.dead_letter_id;
CREATE TABLE flow.dead_letter (
    id bigint PRIMARY KEY,
    pipeline int NOT NULL,
    computation text NOT NULL,
    stream text NOT NULL,
    key jsonb,
    message jsonb,
    event_time timestamptz,
    error text NOT NULL,
    failed_at timestamptz NOT NULL,
    message_id text NOT NULL,
    fields jsonb NOT NULL,  -- each column's text
    row_type regtype NOT NULL,  -- 0 with no message
    arrival timestamptz NOT NULL,
    redriving boolean NOT NULL,
    is_final boolean NOT NULL,  -- of a window that has closed, so it cannot be redriven
    is_delete boolean NOT NULL,
    old_fields jsonb  -- of an update
);
CREATE INDEX ON flow.dead_letter (pipeline, computation);

-- A source or a sink with a connector; see src/io/endpoint.c.  The round is a sink's: the batches that
-- are being sent, and the places among their messages of those that are done with.
CREATE TABLE flow.endpoint (
    pipeline int,
    part int,
    identity text NOT NULL DEFAULT gen_random_uuid(),
    epoch bigint NOT NULL DEFAULT 0,
    skip text,  -- the id of a message to set aside
    round text,
    batches bigint[],
    settled int[] NOT NULL DEFAULT '{}',
    sent bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (pipeline, part)
) WITH (fillfactor = 50);

-- A FlowOffset.
CREATE TABLE flow.feed_offset (
    log int,
    partition int,
    position bigint NOT NULL,
    end_offset bigint NOT NULL,
    newest timestamptz NOT NULL,
    PRIMARY KEY (log, partition)
) WITH (fillfactor = 50);

-- Batches of messages for a connector to send.  The arrays come compressed.
CREATE SEQUENCE flow.outbox_id;
CREATE TABLE flow.outbox (
    part int,
    id bigint DEFAULT nextval('flow.outbox_id'),
    queued_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    messages int NOT NULL,
    ids bytea[] NOT NULL,
    keys bytea[],
    bodies bytea[] NOT NULL,
    bytes bigint NOT NULL,
    PRIMARY KEY (part, id)
);
ALTER TABLE flow.outbox ALTER ids SET STORAGE EXTERNAL, ALTER keys SET STORAGE EXTERNAL,
                        ALTER bodies SET STORAGE EXTERNAL;

CREATE TABLE flow.queue (relation regclass PRIMARY KEY, row_type regtype NOT NULL);

SELECT pg_extension_config_dump('flow.object_id', '');
SELECT pg_extension_config_dump('flow.pipeline', '');
SELECT pg_extension_config_dump('flow.part', '');
SELECT pg_extension_config_dump('flow.log', '');
SELECT pg_extension_config_dump('flow.trimmed', '');
SELECT pg_extension_config_dump('flow.lane', '');
SELECT pg_extension_config_dump('flow.feeds', '');
SELECT pg_extension_config_dump('flow.job', '');
SELECT pg_extension_config_dump('flow.cursor', '');
SELECT pg_extension_config_dump('flow.head_start', '');
SELECT pg_extension_config_dump('flow.visit', '');
SELECT pg_extension_config_dump('flow.tally', '');
SELECT pg_extension_config_dump('flow.dead_letter_id', '');
SELECT pg_extension_config_dump('flow.dead_letter', '');
SELECT pg_extension_config_dump('flow.endpoint', '');
SELECT pg_extension_config_dump('flow.feed_offset', '');
SELECT pg_extension_config_dump('flow.outbox_id', '');
SELECT pg_extension_config_dump('flow.outbox', '');
SELECT pg_extension_config_dump('flow.queue', '');

-- The tables below are not dumped.

-- The error that a task is stuck on.  "part" and "partition" are as in a FlowTask.
CREATE TABLE flow.failure (
    pipeline int REFERENCES flow.pipeline ON DELETE CASCADE,
    part int,
    partition int,
    at timestamptz NOT NULL,  -- when the attempt began
    sqlstate text NOT NULL,
    error text NOT NULL,
    detail text,
    hint text,
    context text NOT NULL,
    message jsonb,
    message_id text,
    unkeyed boolean NOT NULL,  -- its key could not be computed
    transient boolean NOT NULL,
    attempts int NOT NULL,
    PRIMARY KEY (pipeline, part, partition)
);

-- A task's attempts since its last progress; see src/run/crash.c.
CREATE TABLE flow.attempt (
    pipeline int REFERENCES flow.pipeline ON DELETE CASCADE,
    part int,
    partition int,
    is_open boolean NOT NULL,
    size int NOT NULL,  -- the most deliveries
    crashes int NOT NULL,  -- with a size of 1
    PRIMARY KEY (pipeline, part, partition)
);

-- The keys with a large share of a job's latest sample; see src/ops/sampler.c.
CREATE TABLE flow.hot_key (
    part int,
    partition int,
    hash bigint,
    key jsonb NOT NULL,
    share float8 NOT NULL,
    sampled_at timestamptz NOT NULL,
    PRIMARY KEY (part, partition, hash)
);

-- How a log's large chunks are sliced, and the parts whose key that is; see src/store/slice.c.
-- Chunks name the id, which is new whenever the columns are, and after a restore: in another
-- encoding the same keys have other hashes.
CREATE TABLE flow.slicing (
    log int PRIMARY KEY,
    id int NOT NULL DEFAULT nextval('flow.object_id'),
    partitions int NOT NULL,
    columns text[] NOT NULL,
    readers int[] NOT NULL
);

-- A pipeline runs only in the database that it was started in, not in a copy.
CREATE TABLE flow.started (
    pipeline int PRIMARY KEY REFERENCES flow.pipeline ON DELETE CASCADE,
    database oid NOT NULL
);

-- The relations whose DDL is checked.  A restore must not be, as it is done in steps.
CREATE TABLE flow.uses (
    relation regclass,
    pipeline int REFERENCES flow.pipeline ON DELETE CASCADE,
    PRIMARY KEY (relation, pipeline)
);

-- The pipelines that need workers.
CREATE VIEW flow.running AS
SELECT p.*
FROM flow.pipeline p
JOIN flow.started s ON s.pipeline = p.id
JOIN pg_database d ON d.oid = s.database AND d.datname = current_database()
WHERE p.state IN ('working', 'draining', 'pausing');

-- flow.pipeline with the state that users see: a copy of a running pipeline is paused.
CREATE VIEW flow.pipeline_status AS
SELECT p.id, p.name, p.owner, p.spec, p.workers,
       CASE WHEN p.state IN ('working', 'draining', 'pausing')
                 AND NOT EXISTS (SELECT FROM flow.running r WHERE r.id = p.id)
            THEN 'paused' ELSE p.state END AS state,
       p.until_idle, p.version, p.installed, p.schedule
FROM flow.pipeline p;

-- Each log, with where its readers are.
CREATE VIEW flow.log_status AS
SELECT l.*, p.name, p.kind, p.plan, r.*
FROM flow.log l
JOIN flow.part p USING (id),
LATERAL (
    SELECT count(*) > 0 AS has_readers,
           coalesce(min(c.position), l.position) AS read_to,
           coalesce(min(c.position), 0) AS unread_from,
           coalesce(sum(j.held), 0) > 0 AS has_held
    FROM flow.cursor c JOIN flow.job j USING (part, partition)
    WHERE c.log = l.id
) r;
