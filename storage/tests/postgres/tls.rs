//! Each case is put to psql as well, so that libpq itself says what the URL means.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::PathBuf;
use std::process::Command;

use holdover_storage::dev::{DevOptions, DevPostgres, Shutdown};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};

use crate::support::*;
use Outcome::{Encrypted, Plain, Refused};

const IS_ENCRYPTED: &str = "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
const HBA: &str = "\
hostssl   all only_tls   127.0.0.1/32 scram-sha-256
hostnossl all only_plain 127.0.0.1/32 scram-sha-256
hostssl   all certified  127.0.0.1/32 cert
hostssl   all trusted    127.0.0.1/32 trust
host      all holdover   127.0.0.1/32 scram-sha-256
";

#[derive(Clone, Copy, Debug)]
enum Outcome {
    Plain,
    Encrypted,
    /// With these words in our error.
    Refused(&'static str),
}

fn subject(common_name: &str, alternatives: &[&str]) -> CertificateParams {
    let names: Vec<_> = alternatives.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(names).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = subject(name, &[]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A Postgres with a certificate for `db.invalid` from a private CA. The working directory is
/// also the home directory; it holds `ca.crt`, an unrelated `other.crt` and `system.crt`, which
/// stands for the system's roots.
struct Lab {
    postgres: DevPostgres,
    home: PathBuf,
    ca: CertifiedIssuer<'static, KeyPair>,
}

impl Lab {
    /// Runs the test again with a home of its own, and returns a lab only in that process.
    async fn enter() -> Option<Lab> {
        let Some(home) = child_dir() else {
            let home = temp_dir(0o700);
            let mut child = this_test_again(home.path());
            child.current_dir(home.path()).env("HOME", home.path()).env_remove("SSL_CERT_DIR");
            assert_passes(child.env("SSL_CERT_FILE", home.path().join("system.crt")));
            return None;
        };
        let ca = authority("Private CA");
        fs::create_dir(".postgresql").unwrap();
        fs::write("ca.crt", ca.pem()).unwrap();
        fs::write("system.crt", ca.pem()).unwrap();
        fs::write("other.crt", authority("Other CA").pem()).unwrap();

        let options = DevOptions { tcp: true, ..offline() };
        let postgres = DevPostgres::start(&home.join("pg"), options).await.unwrap();
        let (client, password) = (connect(&postgres.url()).await, password_of(&postgres));
        for role in ["only_tls", "only_plain", "certified", "trusted"] {
            client
                .batch_execute(&format!("CREATE ROLE {role} LOGIN PASSWORD '{password}'"))
                .await
                .unwrap();
        }
        let mut lab = Lab { postgres, home, ca };
        lab.install("pg_hba.conf", HBA);
        lab.install("clients.crt", &lab.ca.pem());
        lab.install("postgresql.auto.conf", "ssl = on\nssl_ca_file = 'clients.crt'\n");
        lab.present(lab.issue(subject("unused.invalid", &["db.invalid"]))).await;
        Some(lab)
    }

    fn issue(&self, params: CertificateParams) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.ca).unwrap().pem(), key.serialize_pem())
    }

    fn install(&self, name: &str, text: &str) {
        let data = self.postgres.data_dir();
        write_private(&data.join(name).to_string_lossy(), text);
        chown(data.join(name), Some(data.metadata().unwrap().uid()), None).unwrap();
    }

    async fn present(&mut self, (certificate, key): (String, String)) {
        self.install("server.crt", &certificate);
        self.install("server.key", &key);
        self.postgres.restart(Shutdown::Fast).await.unwrap();
    }

    /// `hostaddr` keeps every host name on loopback.
    fn url(&self, keys: &str) -> String {
        format!("{}?hostaddr=127.0.0.1&host=db.invalid&{keys}", self.postgres.url())
    }

    async fn we_get(&self, keys: &str, outcome: Outcome) {
        match (try_connect(&self.url(keys)).await, outcome) {
            (Ok(client), Plain | Encrypted) => {
                let expected = matches!(outcome, Encrypted).to_string();
                assert_eq!(text(&client, IS_ENCRYPTED).await, expected, "{keys}");
            }
            (Err(error), Refused(words)) => {
                assert!(
                    error.is_permanent() && error.to_string().contains(words),
                    "{keys}: {error}"
                );
            }
            (got, _) => panic!("{keys}: expected {outcome:?}, got {got:?}"),
        }
    }

    async fn both_get(&self, keys: &str, outcome: Outcome) {
        let libpq =
            psql(&self.postgres, &self.home, &self.url(keys), IS_ENCRYPTED).output().unwrap();
        let expected = match outcome {
            Plain => "false\n",
            Encrypted => "true\n",
            Refused(_) => "",
        };
        assert_eq!(
            libpq.stdout,
            expected.as_bytes(),
            "psql, {keys}: {}",
            libpq.stderr.escape_ascii()
        );
        self.we_get(keys, outcome).await;
    }
}

fn write_private(path: &str, text: &str) {
    fs::write(path, text).unwrap();
    set_mode(path.as_ref(), 0o600);
}

#[tokio::test]
async fn each_sslmode_means_what_it_does_in_libpq() {
    let Some(lab) = Lab::enter().await else { return };
    let (untrusted, misnamed, hba) =
        (Refused("UnknownIssuer"), Refused("not valid for name"), Refused("28000"));
    let modes = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
    for (keys, outcomes) in [
        ("sslrootcert=ca.crt", [Plain, Plain, Encrypted, Encrypted, Encrypted, Encrypted]),
        ("sslrootcert=other.crt", [Plain, Plain, Plain, untrusted, untrusted, untrusted]),
        (
            "sslrootcert=ca.crt&host=x.invalid",
            [Plain, Plain, Encrypted, Encrypted, Encrypted, misnamed],
        ),
        (
            "sslrootcert=ca.crt&user=only_tls",
            [hba, Encrypted, Encrypted, Encrypted, Encrypted, Encrypted],
        ),
        ("sslrootcert=ca.crt&user=only_plain", [Plain, Plain, Plain, hba, hba, hba]),
        (
            "sslrootcert=absent",
            [Plain, Plain, Encrypted, Encrypted, Refused("`sslrootcert`"), Refused("absent")],
        ),
    ] {
        for (mode, outcome) in modes.into_iter().zip(outcomes) {
            lab.both_get(&format!("sslmode={mode}&{keys}"), outcome).await;
        }
    }
    lab.both_get("sslsni=0", Encrypted).await;
    lab.both_get("sslmode=require&ssl_min_protocol_version=TLSv1.3", Encrypted).await;
    lab.both_get("user=only_tls&password=wrong", Refused("28P01")).await;
}

#[tokio::test]
async fn roots_come_from_the_url_then_the_home_directory_then_the_system() {
    let Some(mut lab) = Lab::enter().await else { return };
    lab.we_get("sslmode=verify-full", Encrypted).await;
    lab.we_get("sslrootcert=system", Encrypted).await;
    lab.we_get("sslrootcert=system&host=x.invalid", Refused("not valid for name")).await;

    fs::copy("other.crt", ".postgresql/root.crt").unwrap();
    lab.both_get("sslmode=require", Refused("UnknownIssuer")).await;
    lab.both_get("sslmode=verify-full", Refused("UnknownIssuer")).await;
    lab.both_get("sslmode=verify-full&sslrootcert=ca.crt", Encrypted).await;
    lab.we_get("sslrootcert=system", Encrypted).await;
    fs::write("bundle.crt", fs::read_to_string("other.crt").unwrap() + &lab.ca.pem()).unwrap();
    lab.both_get("sslmode=verify-full&sslrootcert=bundle.crt", Encrypted).await;
    fs::write("empty.crt", "").unwrap();
    lab.both_get("sslmode=require&sslrootcert=empty.crt", Refused("no PEM certificate")).await;

    fs::remove_file(".postgresql/root.crt").unwrap();
    lab.ca = authority("Unknown CA");
    lab.present(lab.issue(subject("db.invalid", &["db.invalid"]))).await;
    lab.both_get("sslmode=require", Encrypted).await;
    lab.we_get("sslmode=verify-ca", Refused("UnknownIssuer")).await;
    lab.we_get("sslrootcert=system", Refused("UnknownIssuer")).await;
}

#[tokio::test]
async fn names_and_dates_are_checked_as_in_libpq() {
    let Some(mut lab) = Lab::enter().await else { return };
    let full = |host: &str| format!("sslmode=verify-full&sslrootcert=ca.crt&host={host}");
    for (certificate, accepted, refused) in [
        (subject("cn.invalid", &["db.invalid", "127.0.0.1"]), "127.0.0.1", "cn.invalid"),
        (subject("cn.invalid", &[]), "CN.invalid", "db.invalid"),
        (subject("*.db.invalid", &[]), "a.db.invalid", "a.b.db.invalid"),
        (subject("127.0.0.1", &["db.invalid"]), "127.0.0.1", "127.0.0.2"),
    ] {
        lab.present(lab.issue(certificate)).await;
        lab.both_get(&full(accepted), Encrypted).await;
        lab.both_get(&full(refused), Refused("not valid for name")).await;
    }

    let mut expired = subject("db.invalid", &["db.invalid"]);
    expired.not_after = date_time_ymd(2001, 1, 1);
    lab.present(lab.issue(expired.clone())).await;
    lab.both_get("sslmode=require", Encrypted).await;
    lab.both_get(&full("db.invalid"), Refused("expired")).await;

    // A self-signed certificate that is its own root.
    let own = authority("db.invalid");
    fs::write("ca.crt", own.pem()).unwrap();
    lab.present((own.pem(), own.key().serialize_pem())).await;
    lab.both_get(&full("db.invalid"), Encrypted).await;
    lab.both_get(&full("x.invalid"), Refused("not valid for name")).await;
    let own = CertifiedIssuer::self_signed(expired, KeyPair::generate().unwrap()).unwrap();
    fs::write("ca.crt", own.pem()).unwrap();
    lab.present((own.pem(), own.key().serialize_pem())).await;
    lab.both_get(&full("db.invalid"), Refused("Expired")).await;
}

#[tokio::test]
async fn certificates_made_as_in_the_postgres_manual_work() {
    let Some(mut lab) = Lab::enter().await else { return };
    write_private("ca.key", &lab.ca.key().serialize_pem());
    // Without extensions, OpenSSL before 3.2 makes an X.509 version 1 certificate.
    let issue = |name: &str| {
        let request = format!("req -new -nodes -out csr -keyout {name}.key -subj /CN={name}");
        let sign =
            format!("x509 -req -in csr -CA ca.crt -CAkey ca.key -CAcreateserial -out {name}.crt");
        for arguments in [request, sign] {
            assert!(
                Command::new("openssl")
                    .args(arguments.split(' '))
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        }
        let read = |extension| fs::read_to_string(format!("{name}.{extension}")).unwrap();
        (read("crt"), read("key"))
    };
    issue("certified");
    lab.present(issue("db.invalid")).await;
    lab.both_get("sslmode=require&channel_binding=require", Encrypted).await;
    lab.both_get("user=certified&sslcert=certified.crt&sslkey=certified.key", Encrypted).await;
}

#[tokio::test]
async fn channel_binding_is_required_when_asked_for() {
    let Some(lab) = Lab::enter().await else { return };
    let unbound = Refused("channel binding");
    lab.both_get("channel_binding=require&sslmode=require", Encrypted).await;
    lab.both_get("channel_binding=disable&sslmode=require", Encrypted).await;
    lab.both_get("channel_binding=require&sslmode=disable", unbound).await;
    lab.both_get("channel_binding=prefer&sslmode=require&user=trusted", Encrypted).await;
    lab.both_get("channel_binding=require&sslmode=require&user=trusted", unbound).await;
}

#[tokio::test]
async fn client_certificates_come_from_the_url_or_the_home_directory() {
    let Some(mut lab) = Lab::enter().await else { return };
    let save = |stem: &str, (certificate, key): (String, String)| {
        write_private(&format!("{stem}.crt"), &certificate);
        write_private(&format!("{stem}.key"), &key);
    };
    save("mine", lab.issue(subject("certified", &[])));
    save("theirs", lab.issue(subject("someone", &[])));
    let login = "sslmode=require&user=certified";
    for (keys, outcome) in [
        ("sslcert=mine.crt&sslkey=mine.key", Encrypted),
        ("sslcert=absent", Refused("valid client certificate")),
        ("sslcert=theirs.crt&sslkey=theirs.key", Refused("certificate authentication failed")),
        ("sslcert=mine.crt&sslkey=theirs.key", Refused("not the client certificate's key")),
        ("sslcert=mine.crt", Refused("`sslkey`")),
    ] {
        lab.both_get(&format!("{login}&{keys}"), outcome).await;
    }
    save(".postgresql/postgresql", lab.issue(subject("certified", &[])));
    lab.both_get(login, Encrypted).await;

    // The server may reset the socket before we read its alert, so only the failure is certain.
    lab.ca = authority("Unknown CA");
    save(".postgresql/postgresql", lab.issue(subject("certified", &[])));
    assert!(try_connect(&lab.url(login)).await.is_err());
}
