-- Documents (parameters, ledgers, bounds, failures) are JSON held as text: jsonb would reorder keys and refuse NUL.
-- A `position` is a path of cut numbers from the step down, and sorts in input order.
-- A `scope` says who may dispatch: 0 is the cluster, and any other is one `batchline run`, which holds
-- the advisory lock of that number while it lives.

CREATE FUNCTION rfc3339(timestamptz) RETURNS text LANGUAGE sql STABLE
    RETURN to_char($1 AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"');

CREATE TABLE repository (id uuid PRIMARY KEY);
INSERT INTO repository VALUES (gen_random_uuid());

CREATE TABLE definitions (
    digest bytea PRIMARY KEY,
    text   text NOT NULL
);

CREATE TABLE instances (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job        text NOT NULL,
    identity   bytea NOT NULL,
    serial     integer NOT NULL,
    now_micros bigint NOT NULL,
    inherited  text NOT NULL,
    -- Where only inherited values identify it, their names.
    open_ended text[],
    replay     text,
    -- For a replay, the instance whose rejects it took.
    replay_of  bigint,
    -- Its parameters and its steps' values, for `default_from`.
    outputs      text,
    completed_at timestamptz,
    UNIQUE (job, identity, serial)
);
CREATE INDEX instances_completed ON instances (job, completed_at) WHERE outputs IS NOT NULL;
CREATE INDEX instances_open_ended ON instances (job, id) WHERE open_ended IS NOT NULL;
CREATE INDEX instances_replaying ON instances (replay_of) WHERE replay_of IS NOT NULL;

CREATE TABLE executions (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    instance    bigint NOT NULL REFERENCES instances,
    request     uuid NOT NULL UNIQUE,
    job         text NOT NULL,
    definition  bytea NOT NULL REFERENCES definitions,
    file        text NOT NULL,
    config      text,
    given       text NOT NULL,
    params      text NOT NULL,
    skip_limit  bigint,
    scope       bigint NOT NULL,
    status      text NOT NULL,
    terms       text NOT NULL DEFAULT '{}',
    failure     text,
    failed_step text,
    created_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    started_at  timestamptz,
    deadline_at timestamptz,
    ended_at    timestamptz,
    CONSTRAINT ended_unless_live CHECK ((ended_at IS NULL) = (status IN ('waiting', 'running', 'stopping')))
);
CREATE UNIQUE INDEX one_live_execution_per_instance ON executions (instance) WHERE ended_at IS NULL;
CREATE INDEX executions_live ON executions (job, id) WHERE ended_at IS NULL;
CREATE INDEX executions_of_instance ON executions (instance, id);
CREATE INDEX executions_of_job ON executions (job, id);
CREATE INDEX executions_by_status ON executions (status, id);
CREATE INDEX executions_of_job_by_status ON executions (job, status, id);
CREATE INDEX executions_of_definition ON executions (definition);

-- All that retention leaves of an execution.
CREATE TABLE removed_executions (
    id       bigint PRIMARY KEY,
    instance bigint NOT NULL,
    status   text NOT NULL,
    ended_at timestamptz NOT NULL
);
CREATE INDEX removed_executions_of_instance ON removed_executions (instance, id);

-- Whether an instance can never run again: it has completed, was abandoned, or has ended and was replaced.
CREATE FUNCTION is_closed(bigint) RETURNS boolean LANGUAGE sql STABLE
    RETURN coalesce((
        SELECT e.status IN ('completed', 'abandoned') OR e.ended_at IS NOT NULL AND EXISTS (
            SELECT FROM instances i JOIN instances next USING (job, identity)
            WHERE i.id = $1 AND next.serial = i.serial + 1)
        FROM executions e WHERE e.instance = $1 ORDER BY e.id DESC LIMIT 1), false);

CREATE TABLE step_runs (
    id       uuid PRIMARY KEY,
    instance bigint NOT NULL REFERENCES instances,
    step     text NOT NULL,
    -- False once the step has been begun afresh.
    current  boolean NOT NULL DEFAULT true,
    rule     bytea NOT NULL,
    params   bytea NOT NULL,
    -- What it left in its target was dropped, or the last try at that has been made.
    cleaned  boolean NOT NULL DEFAULT false,
    -- Its executions are gone, and its plan and rejects are to follow.
    removed  boolean NOT NULL DEFAULT false
);
CREATE INDEX step_runs_of_instance ON step_runs (instance);
CREATE INDEX step_runs_removed ON step_runs (id) WHERE removed;
CREATE UNIQUE INDEX one_current_run_per_step ON step_runs (instance, step) WHERE current;

-- A row with no step run is the check with which an execution begins, one for each pool.
CREATE TABLE step_executions (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    execution   bigint NOT NULL REFERENCES executions,
    step_run    uuid REFERENCES step_runs,
    step        text,
    pool        text NOT NULL,
    scope       bigint NOT NULL,
    concurrency integer,
    -- The named resources whose limits bind its tasks, and those among them that bind its splitters.
    uses        text[] NOT NULL DEFAULT '{}',
    reader_uses text[] NOT NULL DEFAULT '{}',
    -- Those among them whose limits count calls rather than tasks.
    called      text[] NOT NULL DEFAULT '{}',
    ordered     boolean NOT NULL DEFAULT false,
    bound       text NOT NULL,
    status      text NOT NULL,
    -- Later steps may go ahead.
    settled     boolean NOT NULL DEFAULT false,
    phase       text NOT NULL,
    -- Set once it takes no new work: the status in which it is to end.
    ending      text,
    abort_at    timestamptz,
    -- The step run's counts and state so far. The next step execution starts from a copy.
    ledger      text NOT NULL,
    failures    text NOT NULL DEFAULT '[]',
    ended_in    bigint,
    -- No part of its execution's story: it drops what the step run left in its target, and is then deleted.
    cleanup     boolean NOT NULL DEFAULT false,
    started_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    ended_at    timestamptz,
    CONSTRAINT ended_unless_running CHECK ((ended_at IS NULL) = (status = 'running'))
) WITH (fillfactor = 70);
CREATE INDEX step_executions_of_execution ON step_executions (execution);
CREATE INDEX step_executions_of_run ON step_executions (step_run, id);
CREATE INDEX step_executions_cleaning ON step_executions (scope) WHERE cleanup;
CREATE INDEX step_executions_running ON step_executions (scope) WHERE ended_at IS NULL;

CREATE TABLE partitions (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    step_run uuid NOT NULL,
    position bigint[] NOT NULL,
    label    text NOT NULL,
    -- Its files, if it has several.
    members  text[] NOT NULL DEFAULT '{}',
    spec     text NOT NULL,
    cursor   text,
    next_cut bigint NOT NULL DEFAULT 0,
    -- Chunks past `next_cut` that are stored, but count only once a cursor follows them.
    held     bigint NOT NULL DEFAULT 0,
    split    boolean NOT NULL DEFAULT false
);
CREATE INDEX partitions_of_run ON partitions (step_run, id);

CREATE TABLE chunks (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    step_run  uuid NOT NULL,
    partition bigint NOT NULL,
    position  bigint[] NOT NULL,
    place     text NOT NULL,
    bounds    text NOT NULL,
    rows      bigint NOT NULL,
    -- Its records, compressed, until it has committed.
    carried   bytea,
    -- For a piece of a chunk that was divided, that chunk.
    whole     bigint,
    -- Some of the step's writers have committed it, so it must stay as it is.
    begun     boolean NOT NULL DEFAULT false,
    -- Null until it has committed, or has been divided into pieces.
    written   bigint,
    -- The attempt that committed it.
    claim     uuid,
    -- The rows of a stage, already compressed.
    output    bytea
);
ALTER TABLE chunks ALTER output SET STORAGE EXTERNAL, ALTER carried SET STORAGE EXTERNAL;
CREATE INDEX chunks_in_order ON chunks (step_run, position);

-- Only what is still to do, and what failed in a step that has not yet ended. Also the outbox.
CREATE TABLE tasks (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    step_execution bigint NOT NULL,
    kind           text NOT NULL,
    partition      bigint,
    position       bigint[] NOT NULL,
    chunks         bigint[] NOT NULL,
    place          text,
    state          text NOT NULL DEFAULT 'ready' CHECK (state IN ('ready', 'running', 'failed')),
    attempt        integer NOT NULL DEFAULT 0,
    failures       integer NOT NULL DEFAULT 0,
    losses         integer NOT NULL DEFAULT 0,
    failure        text,
    waiting_for    text,
    due_at         timestamptz NOT NULL DEFAULT '-infinity',
    -- Set from when it is given a place in the window until its attempt ends.
    published_at   timestamptz,
    claim          uuid,
    worker         uuid,
    worker_name    text,
    lease_until    timestamptz,
    -- It holds a slot only to wait for its turn, or for a limit.
    parked         boolean NOT NULL DEFAULT false,
    key_low        bigint,
    key_high       bigint,
    CONSTRAINT leased_only_while_running CHECK ((state = 'running') = (lease_until IS NOT NULL))
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
CREATE INDEX tasks_in_order ON tasks (step_execution, position);
CREATE INDEX tasks_in_flight ON tasks (step_execution) WHERE published_at IS NOT NULL;
CREATE INDEX tasks_failed ON tasks (step_execution, partition) WHERE state = 'failed';

CREATE SEQUENCE reject_ids;

-- Each row is a page of one chunk's bad rows.
CREATE TABLE rejects (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    step_run uuid NOT NULL,
    chunk    bigint NOT NULL,
    -- How many bad rows of the chunk come before it.
    before   integer NOT NULL,
    rows     integer NOT NULL,
    claim    uuid NOT NULL,
    state    text NOT NULL CHECK (state IN ('reserved', 'skipped', 'failed')),
    -- A row keeps its id when a replay skips it again.
    ids      bigint[] NOT NULL,
    -- The places and reasons, and the values, already compressed.
    faults   bytea NOT NULL,
    records  bytea NOT NULL
);
ALTER TABLE rejects ALTER ids SET STORAGE EXTERNAL, ALTER faults SET STORAGE EXTERNAL, ALTER records SET STORAGE EXTERNAL;
CREATE UNIQUE INDEX rejects_of_chunk ON rejects (chunk, before);
CREATE INDEX rejects_of_run ON rejects (step_run, state);

-- Bad rows that a replay has taken.
CREATE TABLE replayed (
    id       bigint PRIMARY KEY,
    -- The one that first skipped it.
    step_run uuid NOT NULL,
    -- Where it stands in the replay.
    chunk    bigint NOT NULL,
    origin   bigint NOT NULL
);
CREATE INDEX replayed_of_run ON replayed (step_run);
CREATE INDEX replayed_in_chunk ON replayed (chunk, origin);

CREATE TABLE workers (
    id      uuid PRIMARY KEY,
    name    text NOT NULL,
    pool    text NOT NULL,
    scope   bigint NOT NULL,
    slots   integer NOT NULL,
    -- The heartbeat stream that last spoke for it.
    stream  uuid NOT NULL,
    seen_at timestamptz NOT NULL,
    -- Set when that stream breaks. From then on its leases are void, unless it comes back first.
    dead_at timestamptz,
    limits  text NOT NULL,
    version text NOT NULL DEFAULT ''
) WITH (fillfactor = 50);

-- Shared by every scope. The stricter of the first two limits holds, except where the third speaks.
CREATE TABLE limits (
    resource         text PRIMARY KEY,
    by_workers       text NOT NULL DEFAULT '{}',
    by_coordinator   text NOT NULL DEFAULT '{}',
    by_command       text NOT NULL DEFAULT '{}',
    -- When what has been granted so far is paid off.
    rows_paid_at     timestamptz NOT NULL DEFAULT '-infinity',
    requests_paid_at timestamptz NOT NULL DEFAULT '-infinity',
    -- The resource itself has asked for this.
    paused_until     timestamptz NOT NULL DEFAULT '-infinity',
    -- What the probes allow, and the last objection.
    share            float8 NOT NULL DEFAULT 1,
    objection        text,
    probed_at        timestamptz NOT NULL DEFAULT '-infinity',
    read_at          timestamptz NOT NULL DEFAULT '-infinity'
) WITH (fillfactor = 10);

-- The calls that attempts may have under way. A row counts only while its attempt owns its task.
CREATE TABLE holds (
    resource text,
    claim    uuid,
    lane     bigint,
    task     bigint NOT NULL,
    at_once  bigint NOT NULL,
    wanted   bigint NOT NULL,
    held     bigint NOT NULL,
    PRIMARY KEY (resource, claim, lane)
) WITH (fillfactor = 30, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500);

-- Browsers that have signed in to the dashboard. `hidden` is the token under a one-time pad that only the
-- browser's cookie holds, and `key` is the digest of that pad.
CREATE TABLE sign_ins (
    key        bytea PRIMARY KEY,
    hidden     bytea NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE schedules (
    job      text PRIMARY KEY,
    text     text NOT NULL,
    file     text NOT NULL,
    given    text NOT NULL,
    -- As the text says, so that a list need not parse it.
    cron     text NOT NULL,
    timezone text NOT NULL,
    missed   text NOT NULL,
    -- The first time that has not been dealt with. Null while it is paused.
    next_at        timestamptz,
    last_at        timestamptz,
    last_outcome   text,
    -- No reference, since it may outlive the execution.
    last_execution bigint,
    failure        text
);
