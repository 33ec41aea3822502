//! Whole files, good and bad.

use super::*;

fn parse(text: &str) -> Result<Config, String> {
    let variables = |name: &str| Some(format!("/{name}")).filter(|_| name != "UNSET");
    Config::parse(text, Path::new("/etc/holdover.toml"), &variables).map_err(|e| e.to_string())
}

#[test]
fn omitted_defaults_and_order_do_not_change_an_agent() {
    let tools = "[tools.a]\nurl = 'http://a/'\n[tools.b]\nurl = 'http://b/'\n[agents.x]\n";
    let short = parse(&format!("{tools}scripted = true\ntools = ['a', 'b']")).unwrap();
    let long = "tools = ['b', 'a']\nlifecycle = 'per-turn'\nkeep_deltas = true\n\
                environment = 'local'\nscripted = true";
    assert_eq!(short.agents, parse(&format!("{tools}{long}")).unwrap().agents);
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "lease = '9s'\n[agents.'助手']\nscripted = true\n";
    let clean = parse(text).unwrap();
    let saved = parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!((clean.timing, clean.agents), (saved.timing, saved.agents));
}

#[test]
fn a_value_from_a_file_loses_what_an_editor_adds() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}first\nsecond \r\n").unwrap();
    let text = format!("[agents.x]\nscripted = true\nenv.A.from_file = {:?}", file.path());
    let agent = parse(&text).unwrap().agents.pop_first().unwrap().1;
    assert_eq!(agent.env["A"].expose(), "first\nsecond ");
}

#[test]
fn errors_name_the_place_and_the_cause() {
    let agent = "[agents.x]\nscripted = true\n";
    for (text, expected) in [
        (
            format!("{agent}lifecyle = 'warm'"),
            "line 3: agents.x.lifecyle: unknown field `lifecyle`; did you mean `lifecycle`?",
        ),
        (
            format!("{agent}lifecycle = 'Warm'"),
            "line 3: agents.x.lifecycle: unknown variant `Warm`; did you mean `warm`?",
        ),
        (
            format!("{agent}tools = ['pya']\n[tools.pyay]\nurl = 'http://t/'"),
            "line 3: agents.x.tools: there is no [tools.pya]; did you mean `pyay`?",
        ),
        (
            "\n[agents.'a.b']\nscripted = true\n\nmode = 'plan'".into(),
            "line 5: agents.a.b.mode: is only for a command",
        ),
        (format!("{agent}env.A.from_file = 'nowhere'"), "env.A: cannot read /etc/nowhere"),
        (format!("{agent}home = '~'"), "line 3: agents.x.home: must be"),
        (
            "[agents.x]\ncommand = ['a']\n[agents.x.mcp_servers.m]".into(),
            "line 3: agents.x.mcp_servers.m: give either",
        ),
        ("lease = '9s'\nlease".into(), "holdover.toml, line 2: "),
        (format!("{agent}tools = ['pay']"), "agents.x.tools: there is no [tools.pay]"),
        (format!("{agent}env.A.from_env = 'UNSET'"), "env.A: UNSET is not set"),
        (format!("{agent}env.A.from_env = 'HOLDOVER_KEY'"), "cannot be passed on"),
        (format!("{agent}workspace = '/w/{{run}}'"), "knows only {company} and {task}"),
        ("[agents.x]".into(), "line 1: agents.x.command: is missing"),
        ("allowed_origins = ['https://a.example/app']".into(), "allowed_origins: an origin is"),
        ("[webhooks.w]\nurl = 'http://w/'".into(), "webhooks.w: missing field `secret`"),
        (
            "[webhooks.w]\nurl = 'http://w/'\nsecret = ''\nagents = ['y']".into(),
            "line 4: webhooks.w.agents: there is no [agents.y]",
        ),
        ("\nlease = 60".into(), "line 2: lease: expected a duration in quotes"),
        ("max_runs = '9'".into(), "expected a whole number"),
        ("metrics_token = ' '".into(), "metrics_token: must not be empty"),
        ("environments.local.state_dir = '~/runners'".into(), "state_dir: ~ is not expanded"),
        ("lease = '10m'".into(), "lease: must be shorter than reconnect_grace"),
        ("[tools.t]\nurl = 'file:///x'".into(), "tools.t.url: must begin with http"),
        ("[tools.t]\nurl = 'http://t/'\nsecret = 'abc'".into(), "tools.t.secret"),
        ("[tools.t]\nurl = 'http://t/'\ninput_schema.type = 3".into(), "tools.t.input_schema"),
    ] {
        let error = parse(&text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn utf_16_is_read_and_another_encoding_is_refused_by_its_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |bytes: Vec<u8>| {
        std::fs::write(&file, bytes).unwrap();
        Config::load(file.path(), &|_| None).map(|config| config.agents)
    };
    let text = "\u{feff}[agents.'café']\r\nscripted = true\r\n";
    let utf_16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(utf_16).unwrap(), load(text.into()).unwrap());
    let error = load(b"\n[agents.'caf\xe9']".into()).unwrap_err().to_string();
    assert!(error.ends_with("line 2 is not UTF-8. Save it as UTF-8"), "{error}");
}

#[test]
fn no_duration_can_overflow() {
    for key in [
        "lease",
        "reconnect_grace",
        "start_timeout",
        "stop_deadline",
        "retention",
        "agents.x.idle_timeout",
        "agents.x.prepare_timeout",
        "agents.x.budget.max_duration",
        "tools.t.timeout",
        "webhooks.w.timeout",
        "environments.daytona.auto_stop",
        "environments.external.launch_timeout",
    ] {
        let error = parse(&format!("{key} = '18446744073709551615s 1000ms'")).unwrap_err();
        assert!(error.ends_with(&format!("{key}: a duration is at most 100 years")), "{error}");
    }
}
