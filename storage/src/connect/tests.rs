//! What URLs mean, without a server.

use tokio_postgres::config::ChannelBinding;

use super::tls::Roots;
use super::*;

fn parse(url: &str) -> Target {
    Target::parse(url).unwrap_or_else(|error| panic!("{url}: {error}"))
}

fn servers(url: &str) -> Vec<String> {
    parse(url).endpoints.iter().map(ToString::to_string).collect()
}

#[test]
fn reads_urls_as_providers_print_them() {
    let neon = parse(
        " postgresql://owner:npg_x@ep-a-1.us-east-2.aws.neon.tech/neondb?sslmode=require\
         &channel_binding=require&options=endpoint%3Dep-a-1\n",
    );
    assert_eq!(neon.endpoints[0].to_string(), "ep-a-1.us-east-2.aws.neon.tech port 5432");
    assert_eq!(neon.tls.mode, SslMode::Require);
    assert_eq!(neon.config.get_channel_binding(), ChannelBinding::Require);
    assert_eq!(neon.config.get_options(), Some("endpoint=ep-a-1"));

    let supabase = parse(
        "postgres://postgres.ref:pw@aws-0-eu-west-1.pooler.supabase.com:5432/postgres\
         ?sslmode=require&supa=base-pooler.x&pgbouncer=true&connection_limit=1",
    );
    assert_eq!(supabase.config.get_user(), Some("postgres.ref"));

    let rds = parse(
        "postgresql://app:a#b?c+d%40e:f@db.rds.amazonaws.com/app\
         ?sslmode=verify-full&sslrootcert=/certs/global+bundle.pem&gssencmode=disable",
    );
    assert_eq!(rds.config.get_password(), Some(&b"a#b?c+d@e:f"[..]));
    assert_eq!(rds.tls.roots, Roots::File("/certs/global+bundle.pem".into()));

    let railway = parse("postgresql://postgres:pw@postgres.railway.internal:5432/railway");
    assert_eq!(railway.tls.mode, SslMode::Prefer);
    assert_eq!(railway.config.get_dbname(), Some("railway"));
}

#[test]
fn reads_every_form_of_host() {
    assert_eq!(
        servers("postgres://[::1]:6000,b,[::2]/d"),
        ["::1 port 6000", "b port 5432", "::2 port 5432"]
    );
    assert_eq!(servers("postgres://%2Frun%2Fp%20g:6000/d"), ["/run/p g port 6000"]);
    assert_eq!(servers("postgres://u:p@localhost/d?host=/run/pg"), ["/run/pg port 5432"]);
    assert_eq!(servers("postgres:///d?host=a,b&port=7"), ["a port 7", "b port 7"]);
    assert_eq!(servers("postgres:///d?hostaddr=::1"), ["::1 port 5432"]);
    assert!(parse("postgres:///d").endpoints[0].is_unix());
}

#[test]
fn limits_are_on_unless_the_url_says_otherwise() {
    let seconds = Duration::from_secs;
    let limits = |url| {
        let Target { timeout, config, .. } = parse(url);
        let keepalive = config.get_keepalives().then(|| config.get_keepalives_idle());
        (timeout, keepalive, config.get_tcp_user_timeout().copied())
    };
    assert_eq!(limits("postgres://h"), (Some(seconds(5)), Some(seconds(30)), Some(seconds(45))));
    assert_eq!(
        limits("postgres://h?connect_timeout=9&keepalives_idle=8&tcp_user_timeout=7000"),
        (Some(seconds(9)), Some(seconds(8)), Some(seconds(7)))
    );
    assert_eq!(
        limits("postgres://h?connect_timeout=0&keepalives=0&tcp_user_timeout=0"),
        (None, None, None)
    );
}

#[test]
fn two_keys_imply_an_sslmode() {
    assert_eq!(parse("postgres://h?sslrootcert=system").tls.mode, SslMode::VerifyFull);
    assert_eq!(parse("postgres://h?ssl=true").tls.mode, SslMode::Require);
}

#[test]
fn errors_name_the_key_and_nothing_shows_the_password() {
    for (url, named) in [
        ("mysql://u:hunter2@h", "postgres://"),
        ("postgres://u:hunter2@h?sslmode=no-verify", "`sslmode`"),
        ("postgres://u:hunter2@h?sslrootcert=system&sslmode=require", "`sslmode`"),
        ("postgres://u:hunter2@h?sslnegotiation=direct", "`sslmode`"),
        ("postgres://u:hunter2@h?sslcrl=/x", "sslcrl"),
        ("postgres://u:hunter2@h?gssencmode=require", "`gssencmode`"),
        ("postgres://u:hunter2@h?connect_timeout=soon", "`connect_timeout`"),
        ("postgres://u:hunter2@h?target_session_attrs=standby", "`target_session_attrs`"),
        ("postgres://u:hunter2@h:0", "`port`"),
        ("postgres://u:hunter2@a,b,c?port=1,2", "`port`"),
        ("postgres://u:hunter2", "`port`"),
        ("postgres://u:hunter2@[::1", "IPv6"),
        ("postgres://u:hunter2@h?sslmode", "`=`"),
        ("postgres://u:x@hunter2@h/d", "%40"),
        ("postgres://u:1/hunter2@h/d", "%2F"),
        ("postgres://u:hunter2%00@h", "%25"),
    ] {
        let error = Target::parse(url).expect_err(url).to_string();
        assert!(error.contains(named) && !error.contains("hunter2"), "{url}: {error}");
    }
    assert!(!format!("{:?}", parse("postgres://u:hunter2@h")).contains("hunter2"));
}
