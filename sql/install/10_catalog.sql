-- flow's own tables.  Only code that runs as the extension's owner uses them.
-- Times use the infinities, not NULL, for "none yet" and "never".

CREATE SEQUENCE flow.object_id AS int;

CREATE TABLE flow.pipeline (
    id int PRIMARY KEY DEFAULT nextval('flow.object_id'),
    name text NOT NULL UNIQUE,
    owner regrole NOT NULL,
    spec jsonb NOT NULL,
    workers int NOT NULL GENERATED ALWAYS AS ((spec -> 'workers')::int) STORED,
    state text NOT NULL DEFAULT 'unknown',
    until_idle boolean NOT NULL DEFAULT false,
    version bigint NOT NULL DEFAULT 0,   -- new with each change of state or plans
    installed bigint NOT NULL DEFAULT 0  -- counts the changes of plans
);

-- A source, a computation, or a sink that reads a source and so has a job of its own.
CREATE TABLE flow.part (
    id int PRIMARY KEY DEFAULT nextval('flow.object_id'),
    pipeline int NOT NULL REFERENCES flow.pipeline ON DELETE CASCADE,
    name text NOT NULL,
    kind text NOT NULL,
    plan jsonb NOT NULL,
    UNIQUE (pipeline, name)
);

-- The end of a source's log.  capture.c reads the first three columns by number.
CREATE TABLE flow.source (
    id int PRIMARY KEY REFERENCES flow.part ON DELETE CASCADE,
    pipeline int NOT NULL,
    relation regclass,  -- that has the capture trigger, once it does
    opened boolean NOT NULL DEFAULT false,
    ended boolean NOT NULL DEFAULT false,
    position bigint NOT NULL DEFAULT 0,
    arrival timestamptz NOT NULL DEFAULT '-infinity',
    messages bigint NOT NULL DEFAULT 0,
    -- The rest is a FlowSourceTime.
    watermark timestamptz NOT NULL DEFAULT '-infinity',
    newest timestamptz NOT NULL DEFAULT '-infinity',
    behind bigint NOT NULL DEFAULT 0,
    greatest timestamptz NOT NULL DEFAULT '-infinity',
    quiet_since timestamptz NOT NULL DEFAULT '-infinity',
    idle boolean NOT NULL DEFAULT false,
    future_messages bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);
CREATE INDEX ON flow.source (pipeline);

-- A partition: the keys whose hash is at least lower_key and less than upper_key.
CREATE TABLE flow.job (
    part int REFERENCES flow.part ON DELETE CASCADE,
    partition int,
    lower_key bigint NOT NULL,
    upper_key bigint NOT NULL,
    epoch bigint NOT NULL DEFAULT 0,
    skip text,  -- set the next message aside, with this error
    watermark timestamptz NOT NULL DEFAULT '-infinity',
    await_event timestamptz NOT NULL DEFAULT 'infinity',
    await_clock timestamptz NOT NULL DEFAULT 'infinity',
    held bigint NOT NULL DEFAULT 0,
    done boolean NOT NULL DEFAULT false,
    messages_in bigint NOT NULL DEFAULT 0,
    messages_out bigint NOT NULL DEFAULT 0,
    late_messages bigint NOT NULL DEFAULT 0,
    timers_fired bigint NOT NULL DEFAULT 0,
    dead_letters bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (part, partition)
) WITH (fillfactor = 50);

-- A FlowCursor.
CREATE TABLE flow.cursor (
    part int,
    partition int,
    source int REFERENCES flow.source ON DELETE CASCADE,
    position bigint NOT NULL,
    replay_from bigint NOT NULL,
    releasing boolean NOT NULL DEFAULT false,
    released_time timestamptz NOT NULL DEFAULT '-infinity',
    released_position bigint NOT NULL DEFAULT -1,
    PRIMARY KEY (source, part, partition),
    FOREIGN KEY (part, partition) REFERENCES flow.job ON DELETE CASCADE
) WITH (fillfactor = 50);

-- dead_letter.c writes these columns in this order.
CREATE SEQUENCE flow.dead_letter_id;
CREATE TABLE flow.dead_letter (
    id bigint PRIMARY KEY,
    pipeline int NOT NULL REFERENCES flow.pipeline ON DELETE CASCADE,
    computation text NOT NULL,
    stream text NOT NULL,
    key jsonb NOT NULL,
    message jsonb,
    event_time timestamptz,
    error text NOT NULL,
    failed_at timestamptz NOT NULL
);

SELECT pg_extension_config_dump('flow.object_id', '');
SELECT pg_extension_config_dump('flow.pipeline', '');
SELECT pg_extension_config_dump('flow.part', '');
SELECT pg_extension_config_dump('flow.source', '');
SELECT pg_extension_config_dump('flow.job', '');
SELECT pg_extension_config_dump('flow.cursor', '');
SELECT pg_extension_config_dump('flow.dead_letter_id', '');
SELECT pg_extension_config_dump('flow.dead_letter', '');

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
    transient boolean NOT NULL,
    attempts int NOT NULL,
    PRIMARY KEY (pipeline, part, partition)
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
       p.until_idle, p.version, p.installed
FROM flow.pipeline p;

-- Each source, with where its readers are and what they wait for.
CREATE VIEW flow.source_status AS
SELECT s.*, p.name, p.plan, r.*
FROM flow.source s
JOIN flow.part p USING (id),
LATERAL (
    SELECT count(*) > 0 AS has_readers,
           coalesce(min(c.position), s.position) AS read_to,
           coalesce(min(c.replay_from), 0) AS needed_from,
           coalesce(sum(j.held), 0) > 0 AS has_held,
           coalesce(min(j.await_event) FILTER (WHERE j.await_event > s.watermark), 'infinity')
               AS await_event,
           coalesce(min(j.await_clock) FILTER (WHERE j.await_clock > s.arrival), 'infinity')
               AS await_clock,
           coalesce(min(j.await_clock), 'infinity') AS first_clock_timer
    FROM flow.cursor c JOIN flow.job j USING (part, partition)
    WHERE c.source = s.id
) r;
