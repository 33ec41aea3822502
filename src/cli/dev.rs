//! `holdover dev`: a server with everything that it needs in one directory.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use holdover::Server;
use holdover_config::{Config, DEFAULT_LISTEN, ServerSettings, parse_keys};
use holdover_storage::dev::{DevOptions, DevPostgres};
use nix::unistd::Uid;
use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

use super::{Exit, keygen, serve, signals, terminal};

const CONFIG: &str = r#"# `holdover dev` reads this file at each start, and never overwrites it.

[environments.local]
state_dir = "runners"  # beside this file

# Needs no model: it replies to any prompt, or follows steps such as "say 100; finish".
[agents.demo]
scripted = true
"#;

#[derive(Args)]
pub struct Dev {
    /// Where to keep the database, the key, the token and the configuration
    #[arg(long, default_value = ".holdover")]
    dir: PathBuf,
    /// The address to listen on
    #[arg(long, env = "HOLDOVER_LISTEN", value_name = "HOST:PORT", default_value = DEFAULT_LISTEN)]
    listen: String,
    /// A configuration to use in place of holdover.toml in the directory
    #[arg(long, env = "HOLDOVER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Dev {
    pub fn run(self) -> Result<Exit> {
        serve::prepare_process()?;
        actix::System::new().block_on(async { self.serve(&signals::stop_requests()?).await })?;
        Ok(Exit::Success)
    }

    async fn serve(self, stop: &CancellationToken) -> Result<()> {
        let dir = private_dir(&self.dir)
            .with_context(|| format!("cannot use {} for data", self.dir.display()))?;
        let (key_file, token_file) = (dir.join("key"), dir.join("token"));
        let cluster = dir.join("postgres");
        ensure!(
            key_file.exists() || !cluster.exists(),
            "{} is missing, and the database cannot be read without it. \
             Put it back, or delete {} to start afresh",
            key_file.display(),
            cluster.display(),
        );
        let keys = parse_keys(&secret(&key_file)?)
            .with_context(|| format!("{} must hold 32 bytes in base64", key_file.display()))?;
        let token = secret(&token_file)?;
        let config_file = match self.config {
            Some(file) => file,
            None => {
                let file = dir.join("holdover.toml");
                create_once(&file, CONFIG)?;
                file
            }
        };
        let config = serve::load(&config_file)?;

        let starting = DevPostgres::start(&cluster, DevOptions::default());
        let Some(postgres) = stop.run_until_cancelled(starting).await.transpose()? else {
            return Ok(());
        };
        // Nothing comes from the environment, which may describe a production server.
        let settings = ServerSettings {
            database_url: postgres.url().into(),
            schema: holdover_config::DEFAULT_SCHEMA.into(),
            keys,
            operator_token: token.into(),
            listen: self.listen,
            tls: None,
            public_url: None,
            advertise_url: None,
        };
        let served = serve_until(stop, settings, config, &config_file, &token_file).await;
        let stopped = postgres.stop().await;
        served.and(stopped.map_err(Into::into))
    }
}

async fn serve_until(
    stop: &CancellationToken,
    settings: ServerSettings,
    config: Config,
    config_file: &Path,
    token_file: &Path,
) -> Result<()> {
    let Some(server) = serve::start(settings, config.clone(), Vec::new(), stop).await? else {
        return Ok(());
    };
    let greeted = greeting(&server, &config, config_file, token_file).map(|greeting| {
        // A closed stdout must not stop a server.
        let _ = terminal::print(&greeting);
    });
    if greeted.is_ok() {
        stop.cancelled().await;
        terminal::note(format_args!(
            "Stopping. Runners that are still working go on, and `holdover dev` takes their runs \
             up again if it is back at {} within {}. After that they exit.",
            serve::address(&server),
            humantime::format_duration(config.timing.reconnect_grace),
        ));
    }
    server.shutdown().await;
    greeted
}

/// The token stays in its file, and so out of scrollback and shell history.
fn greeting(server: &Server, config: &Config, file: &Path, token_file: &Path) -> Result<String> {
    let url = serve::address(server);
    let export = format!(
        "export HOLDOVER_URL={} HOLDOVER_TOKEN=\"$(cat {})\"",
        shlex::try_quote(url)?,
        shlex::try_quote(&token_file.to_string_lossy())?,
    );
    let agents = || config.agents.keys().map(|name| name.as_str());
    let example = match agents().find(|&name| name == "demo").or(agents().next()) {
        Some(agent) => vec!["run", agent, "Hello, Holdover"],
        None => vec!["servers"],
    };
    let command = shlex::try_join([serve::program()?.as_str()].into_iter().chain(example))?;
    Ok(format!(
        "Holdover is running at {url}, with the agents in {}.\n\
         Try this in another shell:\n\n  {export}\n  {command}\n\n\
         The console is at {url}/console/. Sign in with that token.\nCtrl-C stops it.\n",
        file.display(),
    ))
}

/// Makes a new or empty directory private. One that holds other files keeps its mode, as long as
/// nobody else can swap what we put there.
fn private_dir(path: &Path) -> Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let dir = path.canonicalize()?;
    let found = dir.metadata()?;
    ensure!(
        found.uid() == Uid::effective().as_raw(),
        "it belongs to another user. Choose another with --dir"
    );
    let (shared, sticky) = (found.mode() & 0o022 != 0, found.mode() & 0o1000 != 0);
    if !sticky && dir.read_dir()?.next().is_none() {
        fs::set_permissions(&dir, Permissions::from_mode(0o700))?;
        create_once(&dir.join(".gitignore"), "*\n")?;
    } else {
        ensure!(!shared, "other users can write to it. Choose a new directory with --dir");
    }
    Ok(dir)
}

/// The secret in `file`, which gets a new one if it does not exist.
fn secret(file: &Path) -> Result<String> {
    create_once(file, &format!("{}\n", keygen::secret()))?;
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!text.trim().is_empty(), "{} is empty: restore it", file.display());
    Ok(text.trim().to_owned())
}

/// The file appears whole and for our eyes only, or is left as it was.
fn create_once(path: &Path, text: &str) -> Result<()> {
    let create = || {
        let dir = path.parent().unwrap_or(path);
        let mut file = NamedTempFile::new_in(dir)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        fs::File::open(dir)?.sync_all()
    };
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created.with_context(|| format!("cannot write {}", path.display())),
    }
}
