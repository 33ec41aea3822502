//! The triggers of `holdover load chaos` can fail: each forbidden write is made here on purpose.

use holdover_storage::workload::{Auditor, Observer};
use holdover_storage::{Store, StoreOptions};

use crate::support::{Server, connect};

const OWNER: &str = "00000000-0000-0000-0000-00000000000a";
const PEER: &str = "00000000-0000-0000-0000-00000000000b";
const RUN: &str = "00000000-0000-0000-0000-000000000001";

#[tokio::test]
async fn each_forbidden_write_is_recorded_and_no_other() {
    let server = Server::start(false).await;
    let (url, schema) = (server.postgres.url(), Observer::scratch_name());
    let options = StoreOptions { schema: schema.clone(), ..StoreOptions::default() };
    Store::open(&url, &[[7; 32].into()], options).await.unwrap();
    let auditor = Auditor::connect(&url, &schema).await.unwrap();
    auditor.install().await.unwrap();
    let session_of = async |server| {
        let client = connect(&url).await;
        let sql = format!("SET search_path = {schema}; SET application_name = 'holdover:{server}'");
        client.batch_execute(&sql).await.unwrap();
        client
    };
    let (owner, peer) = (session_of(OWNER).await, session_of(PEER).await);

    let enrol = format!(
        "INSERT INTO servers (id, lock_key, version, address, key_ids, ready, busy, expires_at)
         VALUES ('{OWNER}', 1, '', '', '{{}}', true, true, now() + '1 hour')"
    );
    let admit = format!(
        "INSERT INTO runs (id, company, task, task_name, number, agent, session, request)
         VALUES ('{RUN}', '', '{RUN}', '', 1, '', '{RUN}', '');
         INSERT INTO heads (run, task, number, owner, generation, log_marks)
         VALUES ('{RUN}', '{RUN}', 1, '{OWNER}', 1, 0)"
    );
    let intent = |attempt, caller| {
        format!(
            "INSERT INTO attempts (run, call, attempt, token, tool, caller, deadline)
             VALUES ('{RUN}', '{RUN}', {attempt}, '{RUN}', '', '{caller}', now())"
        )
    };
    let claim = format!("UPDATE heads SET owner = '{PEER}', generation = generation + 1");
    let stop = format!("INSERT INTO stops (run, force, requested_by) VALUES ('{RUN}', false, '')");
    let end_lock = "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'";
    let (fence, lease) = (Some("writes_past_the_fence"), Some("live_leases_taken"));
    for (writer, sql, breach) in [
        (&owner, "SELECT pg_advisory_lock(1)", None),
        (&owner, &enrol, None),
        (&owner, &admit, None),
        (&owner, "UPDATE heads SET seq = 1", None),
        (&peer, "UPDATE heads SET seq = 2", fence),
        (&owner, "UPDATE heads SET seq = 4", fence),
        (&owner, &intent(1, OWNER), None),
        (&peer, &intent(2, PEER), fence),
        (&peer, &claim, lease),
        (&peer, "UPDATE heads SET generation = generation", fence),
        (&peer, &stop, None),
        (&peer, &claim, None),
        (&peer, "UPDATE heads SET seq = 5", Some("stops_ignored")),
        (&peer, "UPDATE runs SET status = 'held'", Some("holds_wrong")),
        (&peer, "UPDATE runs SET status = 'failed', finished_at = now()", None),
        (&peer, "UPDATE runs SET status = 'succeeded'", Some("results_wrong")),
        (&owner, "DELETE FROM heads", fence),
        (&peer, "DELETE FROM servers", lease),
        (&owner, &enrol, None),
        (&peer, "UPDATE servers SET expires_at = now(); DELETE FROM servers", None),
        (&owner, &enrol, None),
        (&peer, end_lock, lease),
    ] {
        writer.batch_execute(&format!("DELETE FROM audit_breaches; {sql}")).await.unwrap();
        let found = auditor.breaches().await.unwrap();
        let kinds = Vec::from_iter(found.iter().map(|(kind, _)| kind.as_str()));
        assert_eq!(kinds, breach.as_slice(), "{sql}");
    }
}
