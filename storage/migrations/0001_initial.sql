-- Agent content is `bytea`, sealed under its session's key. Names, states and counters are clear.
-- There are no foreign keys: each would lock a parent row on the checkpoint path.

CREATE TABLE format (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    version integer NOT NULL,
    -- A release that knows fewer migrations than this must not start.
    oldest_reader integer NOT NULL,
    oldest_release text NOT NULL
);

-- Every key that wraps a data key, named by a MAC. One of them wraps new data keys.
CREATE TABLE keys (
    id text PRIMARY KEY,
    wrapping boolean NOT NULL
);
CREATE UNIQUE INDEX keys_wrapping ON keys (wrapping) WHERE wrapping;

-- A lease is live while its server holds its lock and, if busy, has not expired.
-- Deleting the row is what marks a server dead.
CREATE TABLE servers (
    id uuid PRIMARY KEY,
    lock_key bigint NOT NULL,
    version text NOT NULL,
    address text NOT NULL,
    key_ids text[] NOT NULL,
    ready boolean NOT NULL,
    busy boolean NOT NULL DEFAULT false,
    started_at timestamptz NOT NULL DEFAULT now(),
    renewed_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 20);

CREATE TABLE tasks (
    id uuid PRIMARY KEY,
    company text NOT NULL,
    name text NOT NULL,
    -- The session pointer. Null after a reset.
    session uuid,
    -- How many runs were admitted: the last run's number.
    runs integer NOT NULL,
    UNIQUE (company, name)
);

CREATE TABLE sessions (
    id uuid PRIMARY KEY,
    task uuid NOT NULL,
    -- Of the settings that a conversation cannot outlive.
    fingerprint text NOT NULL,
    -- The numbers of the session's first run, and of the task's first since a reset.
    first_run integer NOT NULL,
    history_from integer NOT NULL,
    key_id text NOT NULL,
    wrapped_key bytea NOT NULL,
    -- It has ended, and a prune has seen its remote directory gone.
    swept boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX sessions_key ON sessions (key_id, id);

CREATE TABLE runs (
    id uuid PRIMARY KEY,
    company text NOT NULL,
    task uuid NOT NULL,
    task_name text NOT NULL,
    number integer NOT NULL,
    agent text NOT NULL,
    session uuid NOT NULL,
    idempotency_key text,
    request bytea NOT NULL,
    status text NOT NULL DEFAULT 'queued',
    summary jsonb NOT NULL DEFAULT '{}',
    outcome bytea,
    tokens bigint NOT NULL DEFAULT 0,
    cost_micros bigint NOT NULL DEFAULT 0,
    -- Copied from the head when that is deleted.
    generation integer NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    finished_at timestamptz,
    -- Those that are to hear of its end. Null for none.
    webhooks text[],
    UNIQUE (task, number)
) WITH (fillfactor = 80);
CREATE UNIQUE INDEX runs_idempotency ON runs (company, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX runs_task ON runs (task_name, id);
CREATE INDEX runs_unfinished ON runs (id) WHERE finished_at IS NULL;
CREATE INDEX runs_finished ON runs (status, id) WHERE finished_at IS NOT NULL;
-- One for each further kind of filter: see `listing.rs`.
CREATE INDEX runs_company ON runs ((status || E'\n' || company), id) WHERE finished_at IS NOT NULL;
CREATE INDEX runs_agent ON runs ((status || E'\n' || agent), id) WHERE finished_at IS NOT NULL;
CREATE INDEX runs_company_agent ON runs ((status || E'\n' || company || E'\n' || agent), id)
    WHERE finished_at IS NOT NULL;

-- One row for each run that still needs a controller, so no scan here grows with history.
-- Nothing that a checkpoint or a claim changes is indexed, which keeps their updates HOT.
CREATE TABLE heads (
    run uuid PRIMARY KEY,
    task uuid NOT NULL,
    number integer NOT NULL,
    -- The fence. An owner without a row in `servers` is no owner.
    owner uuid,
    generation integer NOT NULL,
    seq bigint NOT NULL DEFAULT 0,
    -- Held because its checkpoint cannot be used. Nobody claims it.
    parked boolean NOT NULL DEFAULT false,
    -- An operator has ended it unread. Whoever claims it only ends its Runner and closes it.
    abandoned boolean NOT NULL DEFAULT false,
    source_seq bigint NOT NULL DEFAULT 0,
    log_marks bigint NOT NULL,
    log_text bigint NOT NULL DEFAULT 0,
    controls_seen integer NOT NULL DEFAULT 0,
    -- Null until the first checkpoint.
    state bytea,
    UNIQUE (task, number)
) WITH (fillfactor = 50, toast_tuple_target = 8160);

-- Immutable pieces of a checkpoint. Part 0 is what the run was admitted with.
CREATE TABLE parts (
    run uuid NOT NULL,
    part integer NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (run, part)
) WITH (toast_tuple_target = 8160);

-- The run log. A row is one commit's entries, keyed by the position after the last of them.
CREATE TABLE log (
    run uuid NOT NULL,
    marks bigint NOT NULL,
    text bigint NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (run, marks, text)
) WITH (toast_tuple_target = 8160);

-- Postgres parses a table's own checks again for each statement, and a domain's only once.
CREATE DOMAIN envelope AS text CHECK (octet_length(VALUE) <= 4096);

-- What the session's next run continues from.
CREATE TABLE snapshots (
    run uuid PRIMARY KEY,
    envelope envelope NOT NULL,
    body bytea NOT NULL
) WITH (fillfactor = 70, toast_tuple_target = 8160);

-- Ciphertext does not compress, so do not try.
ALTER TABLE heads ALTER state SET STORAGE EXTERNAL;
ALTER TABLE parts ALTER body SET STORAGE EXTERNAL;
ALTER TABLE log ALTER body SET STORAGE EXTERNAL;
ALTER TABLE snapshots ALTER body SET STORAGE EXTERNAL;

CREATE TABLE usage_receipts (
    run uuid NOT NULL,
    number bigint NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    counts jsonb NOT NULL,
    PRIMARY KEY (run, number)
);

-- A tool call's intent, and then its receipt.
CREATE TABLE attempts (
    run uuid NOT NULL,
    call uuid NOT NULL,
    attempt integer NOT NULL,
    -- Chosen by the caller, who can so recognise its own intent after a lost reply.
    token uuid NOT NULL,
    tool text NOT NULL,
    caller uuid NOT NULL,
    state text NOT NULL DEFAULT 'open',
    outcome bytea,
    started_at timestamptz NOT NULL DEFAULT now(),
    deadline timestamptz NOT NULL,
    PRIMARY KEY (run, call, attempt)
);

-- Apart from `runs`, so that a request never holds a lock that a checkpoint needs.
CREATE TABLE stops (
    run uuid PRIMARY KEY,
    force boolean NOT NULL,
    requested_by text NOT NULL,
    reason text,
    requested_at timestamptz NOT NULL DEFAULT now()
);

-- Steers, answers and resolutions, numbered without gaps in each run.
CREATE TABLE controls (
    run uuid NOT NULL,
    number integer NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (run, number)
);

CREATE TABLE decisions (
    id uuid PRIMARY KEY,
    run uuid NOT NULL,
    request bytea NOT NULL,
    answer bytea,
    answered_by text,
    -- The agent stopped waiting for it.
    withdrawn boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    answered_at timestamptz
);
CREATE INDEX decisions_run ON decisions (run);

-- The totals are of runs whose heads are gone. `company_spend` adds the rest.
CREATE TABLE companies (
    name text PRIMARY KEY,
    budget jsonb,
    tokens numeric NOT NULL DEFAULT 0,
    cost_micros numeric NOT NULL DEFAULT 0,
    incomplete_runs bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

-- An empty name stands for all.
CREATE TABLE pauses (
    company text NOT NULL,
    agent text NOT NULL,
    reason text,
    since timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (company, agent)
);

CREATE TABLE tokens (
    id uuid PRIMARY KEY,
    hash bytea NOT NULL UNIQUE,
    company text NOT NULL,
    access text NOT NULL,
    name text,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

-- Values for agents' variables. Each is sealed under a master key, as a session's data key is.
CREATE TABLE secrets (
    company text NOT NULL,
    name text NOT NULL,
    key_id text NOT NULL,
    sealed bytea NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (company, name)
);

-- Runs that began under another controller. Their Runners still go by its ids.
CREATE TABLE imports (
    foreign_run text PRIMARY KEY,
    binding text NOT NULL,
    run uuid NOT NULL UNIQUE
);

-- Finished runs that a webhook has not accepted yet.
CREATE TABLE deliveries (
    run uuid NOT NULL,
    webhook text NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    -- Null once it is given up.
    due_at timestamptz DEFAULT now(),
    last_error text,
    PRIMARY KEY (run, webhook)
);
CREATE INDEX deliveries_due ON deliveries (webhook, due_at);

-- A run is finished by a checkpoint, an operator or an import. Whichever it is owes the deliveries
-- in the same commit.
CREATE FUNCTION owe_deliveries() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO deliveries (run, webhook) SELECT NEW.id, unnest(NEW.webhooks) ON CONFLICT DO NOTHING;
    PERFORM pg_notify(current_schema(), '{"kind":"deliveries"}');
    RETURN NULL;
END
$$;
CREATE TRIGGER finished AFTER UPDATE OF finished_at ON runs FOR EACH ROW
    WHEN (NEW.webhooks IS NOT NULL AND NEW.finished_at IS NOT NULL AND OLD.finished_at IS NULL)
    EXECUTE FUNCTION owe_deliveries();
CREATE TRIGGER imported_finished AFTER INSERT ON runs FOR EACH ROW
    WHEN (NEW.webhooks IS NOT NULL AND NEW.finished_at IS NOT NULL)
    EXECUTE FUNCTION owe_deliveries();

-- Where the last start-up's prune ended.
CREATE TABLE sweep (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    last_run uuid
);

-- Lets a first page use the same index scan as any other.
CREATE FUNCTION id_or_least(uuid) RETURNS uuid LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce($1, '00000000-0000-0000-0000-000000000000')
$$;

-- Whoever relies on the set of keys, to enrol a server or to wrap a data key, locks rows of `keys`.
-- The next two wait for those, keep out others, and read only after that. They wait briefly,
-- because admissions queue behind them.

-- Gives the servers that lack the key, and changes nothing if there are any.
CREATE FUNCTION switch_key(wanted text) RETURNS SETOF uuid
LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
BEGIN
    LOCK TABLE keys IN EXCLUSIVE MODE;
    RETURN QUERY SELECT id FROM servers WHERE wanted <> ALL (key_ids);
    IF NOT FOUND THEN
        UPDATE keys SET wrapping = false WHERE wrapping;
        INSERT INTO keys VALUES (wanted, true) ON CONFLICT (id) DO UPDATE SET wrapping = true;
    END IF;
END
$$;

CREATE FUNCTION retire_keys() RETURNS SETOF text LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
BEGIN
    LOCK TABLE keys IN EXCLUSIVE MODE;
    RETURN QUERY DELETE FROM keys k
    WHERE NOT wrapping AND NOT EXISTS (SELECT FROM sessions WHERE key_id = k.id)
        AND NOT EXISTS (SELECT FROM secrets WHERE key_id = k.id)
    RETURNING k.id;
END
$$;

CREATE FUNCTION is_paused(text, text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pauses WHERE company IN ('', $1) AND agent IN ('', $2))
$$;

CREATE FUNCTION company_spend(text, OUT tokens numeric, OUT cost_micros numeric)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(tokens), 0), coalesce(sum(cost_micros), 0)
    FROM (
        SELECT tokens, cost_micros FROM companies WHERE name = $1
        UNION ALL
        SELECT r.tokens, r.cost_micros
        FROM heads h, LATERAL (SELECT * FROM runs WHERE id = h.run OFFSET 0) r
        WHERE r.company = $1
    ) spent
$$;

-- Sums nothing for a company without a limit on its total.
CREATE FUNCTION is_budget_spent(text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT coalesce((
        SELECT (
            SELECT s.tokens >= (c.budget ->> 'max_tokens')::numeric
                OR s.cost_micros >= (c.budget ->> 'max_cost_usd')::numeric * 1000000
            FROM company_spend(c.name) s
        )
        FROM companies c
        WHERE c.name = $1 AND c.budget ?| ARRAY['max_tokens', 'max_cost_usd']
    ), false)
$$;
