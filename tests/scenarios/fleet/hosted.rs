//! Postgres as hosted providers serve it: behind a pooler, and over TLS.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use holdover_storage::dev::Shutdown;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;
use crate::harness::daemons::PgBouncer;

const SCRIPT: &str = "say 20 gate rest after 10; tool charge; steered; usage 5 1; finish";

/// A kill, a takeover and a steer, which need the lock and LISTEN to work through `url`.
async fn a_run_survives_a_kill(world: &World, url: &str) -> Server {
    world.configure(ENDLESS_LEASE);
    let first = world.serve_through(url).await;
    let run = first.start(SCRIPT).await;
    let viewer = world.api().follow(&run);
    viewer.reads("w9 ").await;
    let cast = world.cast(&first, &run).await;
    let second = world.serve_through(url).await;
    assert_eq!(second.list("/v1/admin/servers", "servers").await.len(), 2);

    first.kill().await;
    world.workspace.touch("rest");

    second.owns(&run).await;
    viewer.when("a result", |seen| !seen.named("tool_result").is_empty()).await;
    assert_eq!(world.cast(&second, &run).await, cast);
    second.steer(&run, "Thanks.").await;
    second.succeeded(&run).await;
    assert_eq!(viewer.ended().await.text, words(20) + "Thanks.");
    assert_eq!(world.tools.effects_of(&run).len(), 1);
    second
}

/// Checks that `serve` will not start on `url`, and returns what it printed.
async fn refusal(world: &World, url: &str) -> String {
    let server = world.spawn(with_env("HOLDOVER_DATABASE_URL", url));
    assert_eq!(server.exited().await.code(), Some(1));
    assert!(!world.database.exists("SELECT FROM pg_namespace WHERE nspname = 'holdover'").await);
    server.log()
}

#[tokio::test]
async fn pgbouncer_in_session_mode_carries_a_run_through_a_kill() {
    let world = World::new().await;
    let Some(pooler) = PgBouncer::start(&world, "session").await else { return };
    a_run_survives_a_kill(&world, &pooler.url).await;
}

#[tokio::test]
async fn pgbouncer_in_transaction_mode_is_refused_with_the_remedy() {
    let world = World::new().await;
    let Some(pooler) = PgBouncer::start(&world, "transaction").await else { return };
    let message = refusal(&world, &pooler.url).await;
    assert!(message.contains("transaction mode"), "{message}");
    assert!(message.contains("pool_mode = session"), "{message}");
}

#[tokio::test]
async fn tls_with_verify_full_carries_a_run_through_a_kill() {
    let mut world = World::new().await;
    let (certificates, data) =
        (world.directory("certificates"), world.database.postgres.data_dir());
    let [ours, _] = ["ours", "theirs"].map(|name| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(certificates.join(name), authority.pem()).unwrap();
        authority
    });
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    for (name, text) in [
        ("server.crt", params.signed_by(&key, &ours).unwrap().pem()),
        ("server.key", key.serialize_pem()),
        ("postgresql.auto.conf", "ssl = on\n".into()),
    ] {
        fs::write(data.join(name), text).unwrap();
        fs::set_permissions(data.join(name), PermissionsExt::from_mode(0o600)).unwrap();
        chown(data.join(name), Some(data.metadata().unwrap().uid()), None).unwrap();
    }
    world.database.postgres.restart(Shutdown::Fast).await.unwrap();
    let trusting = |name| {
        let root = certificates.join(name);
        format!("{}?sslmode=verify-full&sslrootcert={}", world.database.url(), root.display())
    };

    let message = refusal(&world, &trusting("theirs")).await;
    assert!(message.contains("certificate"), "{message}");
    let _server = a_run_survives_a_kill(&world, &trusting("ours")).await;

    let encrypted = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
        WHERE starts_with(application_name, 'holdover')";
    assert_eq!(world.database.rows(encrypted).await, [json!({ "ssl": true })]);
}
