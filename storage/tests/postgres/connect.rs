//! Reaching Postgres by URL, and telling a refusal from an outage.

use holdover_storage::connect::{ConnectError, describe};
use holdover_storage::dev::Shutdown;
use tokio::net::TcpListener;

use crate::support::*;

#[tokio::test]
async fn a_url_reaches_postgres_by_port_or_socket_under_our_name() {
    let server = Server::start(true).await;
    let (port, data) = (server.postgres.port().unwrap(), server.postgres.data_dir());
    let data = data.to_str().unwrap();
    let keys = "application_name=theirs&options=-c%20work_mem%3D7MB&target_session_attrs=primary";
    for (url, transport) in [
        (format!("{}?{keys}", server.url_at("localhost", port)), "tcp"),
        (format!("{}?{keys}&hostaddr=127.0.0.1", server.url_at("db.invalid", port)), "tcp"),
        (format!("{}?{keys}&host={data}&sslmode=verify-full", server.url_at("", port)), "unix"),
        (format!("{}?{keys}", server.url_at(&data.replace('/', "%2F"), port)), "unix"),
    ] {
        let facts = "SELECT concat_ws(' ', current_setting('application_name'), \
            current_setting('work_mem'), CASE WHEN inet_client_addr() IS NULL THEN 'unix' ELSE 'tcp' END)";
        assert_eq!(text(&connect(&url).await, facts).await, format!("test 7MB {transport}"));
    }
}

#[tokio::test]
async fn refusals_are_permanent_and_outages_are_not() {
    let mut server = Server::start(true).await;
    let (url, password) = (server.postgres.url(), server.password());

    let wrong = refusal(&url.replace(&password, "hunter2")).await;
    assert_eq!(wrong.matches("password authentication failed").count(), 1, "{wrong}");
    assert!(wrong.contains("SQLSTATE 28P01") && !wrong.contains("hunter2"), "{wrong}");
    for (url, cause) in [
        (url.replace(&password, ""), "password missing"),
        (format!("{url}?dbname=absent"), "SQLSTATE 3D000"),
        (format!("{url}?options=-c%20absent%3D1"), "SQLSTATE 42704"),
        (format!("{url}?sslmode=require"), "does not support TLS"),
        (format!("{url}?channel_binding=require"), "channel binding"),
    ] {
        let message = refusal(&url).await;
        assert!(message.contains(cause) && !message.contains(&password), "{message}");
    }

    let full = "CREATE ROLE full_up LOGIN PASSWORD 'x' CONNECTION LIMIT 0";
    connect(&url).await.batch_execute(full).await.unwrap();
    let busy = try_connect(&format!("{url}?user=full_up&password=x")).await.unwrap_err();
    assert!(!busy.is_permanent() && busy.to_string().contains("53300"), "{busy}");

    server.postgres.shut_down(Shutdown::Fast).await.unwrap();
    let down = try_connect(&url).await.unwrap_err();
    assert!(!down.is_permanent() && down.to_string().contains("Connection refused"), "{down}");
}

#[tokio::test]
async fn a_silent_server_times_out_and_the_next_host_is_tried() {
    let server = Server::start(true).await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let silent_port = silent.local_addr().unwrap().port();

    let url = format!("{}?connect_timeout=1", server.url_at("127.0.0.1", silent_port));
    let error = try_connect(&url).await.unwrap_err();
    assert!(matches!(error, ConnectError::TimedOut { .. }) && !error.is_permanent(), "{error}");

    let hosts = format!("127.0.0.1:{silent_port},127.0.0.1");
    let client = connect(&server.url_at(&hosts, server.postgres.port().unwrap())).await;
    assert_eq!(text(&client, "SELECT current_user::text").await, "holdover");
}

#[tokio::test]
async fn a_described_error_has_its_code_and_no_row_data() {
    let server = Server::start(false).await;
    let client = connect(&server.postgres.url()).await;
    let twice = "CREATE TABLE t (v text UNIQUE); INSERT INTO t VALUES ('private'), ('private')";
    let error = client.batch_execute(twice).await.unwrap_err();
    assert!(error.as_db_error().unwrap().detail().unwrap().contains("private"));
    assert_eq!(
        describe(&error),
        "duplicate key value violates unique constraint \"t_v_key\" (SQLSTATE 23505)"
    );
}
