-- Triggers that judge each write as Postgres makes it. They know who writes a checkpoint or ends a
-- lease by its connection, not by anything that its statement says.

CREATE TABLE audit_breaches (kind text NOT NULL, detail text NOT NULL);

CREATE TABLE audit_claims (
    run uuid NOT NULL,
    generation integer NOT NULL,
    -- Its last owner had not released it.
    takeover boolean NOT NULL,
    after_stop boolean NOT NULL
);
CREATE INDEX ON audit_claims (run);

-- The furthest event of each run that was ever committed. It outlasts the head.
CREATE TABLE audit_cursors (run uuid PRIMARY KEY, source_seq bigint NOT NULL);

CREATE FUNCTION audit_is_writer(server uuid) RETURNS boolean LANGUAGE sql AS $$
    SELECT coalesce(current_setting('application_name') = 'holdover:' || server, false)
$$;

CREATE FUNCTION audit_breach(kind text, detail text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO audit_breaches
    VALUES (kind, format('%s, by %s at %s', detail, current_setting('application_name'), now()))
$$;

CREATE FUNCTION audit_claim() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.owner <> NEW.owner AND EXISTS (SELECT FROM servers WHERE id = OLD.owner) THEN
        PERFORM audit_breach('live_leases_taken', format('run %s was taken from %s', OLD.run, OLD.owner));
    END IF;
    IF NEW.generation <> OLD.generation + 1 THEN
        PERFORM audit_breach('writes_past_the_fence', format('run %s got no new generation', OLD.run));
    END IF;
    INSERT INTO audit_claims VALUES (
        NEW.run, NEW.generation, coalesce(OLD.owner <> NEW.owner, false),
        EXISTS (SELECT FROM stops WHERE run = NEW.run AND requested_at < now())
    );
    RETURN NULL;
END
$$;
CREATE TRIGGER audit_claim AFTER UPDATE OF generation ON heads
    FOR EACH ROW EXECUTE FUNCTION audit_claim();

CREATE FUNCTION audit_checkpoint() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT audit_is_writer(OLD.owner) THEN
        PERFORM audit_breach('writes_past_the_fence', format('run %s of %s was written', OLD.run, OLD.owner));
    END IF;
    IF TG_OP = 'DELETE' THEN
        RETURN NULL;
    END IF;
    IF NEW.seq <> OLD.seq + 1 OR NEW.log_marks < OLD.log_marks OR NEW.log_text < OLD.log_text THEN
        PERFORM audit_breach('writes_past_the_fence', format('run %s went from checkpoint %s to %s', OLD.run, OLD.seq, NEW.seq));
    END IF;
    IF EXISTS (SELECT FROM audit_claims WHERE run = NEW.run AND generation = NEW.generation AND after_stop)
        AND EXISTS (SELECT FROM runs WHERE id = NEW.run AND finished_at IS NULL AND status <> 'stopping')
    THEN
        PERFORM audit_breach('stops_ignored', format('run %s was claimed after its Stop, and went on', OLD.run));
    END IF;
    INSERT INTO audit_cursors AS c VALUES (NEW.run, NEW.source_seq)
    ON CONFLICT (run) DO UPDATE SET source_seq = greatest(c.source_seq, excluded.source_seq);
    RETURN NULL;
END
$$;
CREATE TRIGGER audit_checkpoint AFTER UPDATE OF seq OR DELETE ON heads
    FOR EACH ROW EXECUTE FUNCTION audit_checkpoint();

CREATE FUNCTION audit_intent() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM heads WHERE run = NEW.run AND owner = NEW.caller) THEN
        PERFORM audit_breach('writes_past_the_fence', format('call %s of run %s was begun', NEW.call, NEW.run));
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER audit_intent AFTER INSERT ON attempts FOR EACH ROW EXECUTE FUNCTION audit_intent();

-- The session that holds a server's lock, if that server's lease is live and it is not the writer.
CREATE FUNCTION audit_live_peer(server servers) RETURNS integer LANGUAGE sql AS $$
    SELECT pid FROM pg_locks
    WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND granted
      AND (classid::bigint << 32 | objid::bigint) = server.lock_key
      AND (NOT server.busy OR server.expires_at > clock_timestamp())
      AND NOT audit_is_writer(server.id)
$$;

-- A takeover first ends the server's sessions, and by then any lease looks over. So that step is
-- judged too, by a function in the place of Postgres's own. Being stable, it reads the lease as its
-- caller did, and a renewal that lands in between is not held against the caller.
ALTER FUNCTION pg_catalog.pg_terminate_backend RENAME TO audit_terminate_backend;
CREATE FUNCTION pg_terminate_backend(victim integer) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM audit_breach('live_leases_taken', format('the lock of server %s was ended', s.id))
    FROM servers s WHERE audit_live_peer(s) = victim;
    RETURN audit_terminate_backend(victim);
END
$$;

CREATE FUNCTION audit_death() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF audit_live_peer(OLD) IS NOT NULL THEN
        PERFORM audit_breach('live_leases_taken', format('server %s was marked dead', OLD.id));
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER audit_death AFTER DELETE ON servers FOR EACH ROW EXECUTE FUNCTION audit_death();

CREATE FUNCTION audit_status() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.finished_at IS NOT NULL AND (NEW.status <> OLD.status OR NEW.outcome <> OLD.outcome) THEN
        PERFORM audit_breach('results_wrong', format('run %s, %s, ended again as %s', OLD.id, OLD.status, NEW.status));
    END IF;
    IF NEW.status = 'held' AND NEW.summary #>> '{hold,code}' IS NULL THEN
        PERFORM audit_breach('holds_wrong', format('run %s was held without a code', OLD.id));
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER audit_status AFTER UPDATE ON runs FOR EACH ROW EXECUTE FUNCTION audit_status();
