//! `holdover doctor`: checks a deployment from where a server runs, with the server's settings.

mod agents;
mod database;
mod public_url;
mod report;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use holdover_config::{ServerSettings, duration, process_variable};

use self::report::{Report, Verdict};
use super::client::Client;
use super::remote::{default_url, token};
use super::{Exit, runtime, serve};

#[derive(Args)]
#[command(after_help = "Run it with a server's variables and file. Each agent is given one short \
                        run through the server, which costs a few tokens.\n\
                        Exits with 0 if no check failed, and 5 if one did.")]
pub struct Doctor {
    /// The file that names the agents and their tools
    #[arg(long, env = "HOLDOVER_CONFIG", value_name = "FILE", default_value = "holdover.toml")]
    config: PathBuf,
    /// Make only these checks, separated by commas
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
    /// Try only this agent; may be repeated
    #[arg(long = "agent", value_name = "AGENT")]
    agents: Vec<String>,
    /// The company whose secrets the agents get
    #[arg(long)]
    company: Option<String>,
    /// How long each agent may take
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = duration::parse)]
    timeout: Duration,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    /// The server that starts the agents [default: HOLDOVER_PUBLIC_URL, else where a server listens]
    #[arg(long, env = "HOLDOVER_URL", hide_env_values = true)]
    url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// The file
    Config,
    /// The login, the schema, the pooler and the key
    Database,
    /// That Runners can reach a server of this database
    PublicUrl,
    /// That each one starts and gets an answer from its model
    Agents,
}

impl Doctor {
    pub fn run(self) -> Result<Exit> {
        let mut report = Report::new(self.json);
        runtime()?.block_on(self.check(&mut report))?;
        report.close()
    }

    fn wants(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }

    async fn check(&self, report: &mut Report) -> Result<()> {
        let config = serve::load(&self.config);
        if self.wants(Part::Config) {
            let verdict = Verdict::of(config.as_ref(), |config| {
                format!("{} is valid. Agents: {}", self.config.display(), config.agents.len())
            });
            report.add("configuration", verdict)?;
        }

        let settings = ServerSettings::from_variables(&process_variable);
        if self.wants(Part::Database) || self.wants(Part::PublicUrl) {
            let listens = |it: &ServerSettings| format!("a server would listen on {}", it.listen);
            report.add("variables", Verdict::of(settings.as_ref(), listens))?;
        }
        let settings = settings.ok();
        let mut servers = None;
        if self.wants(Part::Database) {
            servers = database::check(settings.as_ref(), report).await?;
        }

        let public_url = settings.as_ref().and_then(|settings| settings.public_url.as_ref());
        let public_url = public_url.map(public_url::for_http);
        let network = config.as_ref().ok().map(|config| &config.network);
        if self.wants(Part::PublicUrl) {
            let verdict = match (&settings, &public_url) {
                (None, _) => Verdict::needs("the variables"),
                (_, None) => Verdict::Warning(public_url::UNSET.into()),
                (_, Some(url)) => {
                    Verdict::of(public_url::check(url, network, servers).await, |found| found)
                }
            };
            report.add("public URL", verdict)?;
        }

        if self.wants(Part::Agents) {
            let url = self.url.clone().or(public_url.map(String::from));
            let url = url.or_else(|| Some(listener_url(&settings?.listen)));
            let ca_bundle = network.and_then(|network| network.ca_bundle.as_deref());
            let url = url.unwrap_or_else(default_url);
            let client = token().and_then(|token| Client::trusting(&url, Some(&token), ca_bundle));
            agents::check(self, client, report).await?;
        }
        Ok(())
    }
}

fn listener_url(listen: &str) -> String {
    match listen.parse::<SocketAddr>() {
        Ok(all) if all.ip().is_unspecified() => format!("http://127.0.0.1:{}", all.port()),
        _ => format!("http://{listen}"),
    }
}
