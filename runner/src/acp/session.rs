//! From a process that has just started to a session with the right model and mode.

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, ClientCapabilities, ClientSessionCapabilities, EnvVariable, HttpHeader,
    Implementation, InitializeRequest, LoadSessionRequest, McpServer, McpServerHttp,
    McpServerStdio, NewSessionRequest, NoticeCapabilities, ResumeSessionRequest, SessionConfigKind,
    SessionConfigOption, SessionConfigOptionCategory as Category, SessionConfigSelect,
    SessionConfigSelectOptions, SessionId, SessionModeState, SetSessionConfigOptionRequest,
    SetSessionModeRequest, SystemPrompt,
};
use agent_client_protocol::{Agent, Error, ErrorCode, UntypedMessage};
use holdover_protocol::acp::{self, AcpSettings};
use holdover_protocol::command::ProviderDescriptor;
use serde_json::json;

use super::known::Known;
use super::relay::is_gone;
use super::skills::Skills;
use crate::log::cut;

const MAX_LIST_BYTES: usize = 2048;

pub struct Session {
    pub id: SessionId,
    pub known: Option<Known>,
    pub steerable: bool,
    /// Goes before the first prompt, for an agent that takes no system prompt.
    pub preamble: Option<String>,
}

pub enum Setback {
    /// Another try would end the same way.
    Refused(String),
    Failed(String),
    Gone,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error.code {
            _ if is_gone(&error) => Self::Gone,
            ErrorCode::AUTH_REQUIRED => {
                Self::Refused(format!("it is not logged in: {}", describe(&error)))
            }
            _ => Self::Failed(describe(&error)),
        }
    }
}

pub fn describe(error: &Error) -> String {
    let data = error.data.as_ref().map(|data| format!(" {data}"));
    format!("{}{}", error.message, data.unwrap_or_default())
}

pub struct Opening<'a> {
    pub descriptor: &'a ProviderDescriptor,
    pub settings: &'a AcpSettings,
    pub skills: Skills,
    pub bridge: McpServerStdio,
}

impl Opening<'_> {
    pub async fn open(self, agent: &ConnectionTo<Agent>) -> Result<Session, Setback> {
        // Without this an agent says its warnings as if they were its answer.
        let notices = ClientSessionCapabilities::new().notices(NoticeCapabilities::default());
        let hello = InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(ClientCapabilities::new().session(notices))
            .client_info(Implementation::new("holdover", env!("CARGO_PKG_VERSION")));
        let hello = agent.send_request(hello).block_task().await?;
        if hello.protocol_version != ProtocolVersion::V1 {
            return Err(Setback::Refused(
                "it does not speak version 1 of the Agent Client Protocol".into(),
            ));
        }
        let known = hello.agent_info.as_ref().and_then(Known::of);
        let can = &hello.agent_capabilities;

        let instructions = [self.descriptor.instructions.clone(), self.skills.instructions(known)];
        let instructions = Vec::from_iter(instructions.into_iter().flatten()).join("\n\n");
        let mut instructions = Some(instructions).filter(|text| !text.trim().is_empty());
        let system_prompt =
            instructions.take_if(|_| can.session_capabilities.system_prompt.is_some());
        let system_prompt = system_prompt.map(|text| SystemPrompt::new(vec![text.into()]));
        let meta = known.and_then(|known| known.session_meta(self.settings));
        let (servers, cwd) = (self.servers(known, can)?, &self.descriptor.cwd);

        macro_rules! begin {
            ($request:expr) => {
                agent
                    .send_request(
                        $request.mcp_servers(servers).system_prompt(system_prompt).meta(meta),
                    )
                    .block_task()
                    .await?
            };
        }
        let saved = self.descriptor.provider_session_id.clone().map(SessionId::from);
        // A saved session lacks it if its first prompt was lost. Only a load shows that.
        let preamble = instructions.filter(|_| saved.is_none() || can.load_session);
        let (id, modes, options) = match saved {
            None => {
                let reply = begin!(NewSessionRequest::new(cwd));
                (reply.session_id, reply.modes, reply.config_options)
            }
            Some(id) if can.load_session => {
                let reply = begin!(LoadSessionRequest::new(id.clone(), cwd));
                (id, reply.modes, reply.config_options)
            }
            Some(id) if can.session_capabilities.resume.is_some() => {
                let reply = begin!(ResumeSessionRequest::new(id.clone(), cwd));
                (id, reply.modes, reply.config_options)
            }
            Some(_) => {
                return Err(Setback::Failed("this agent cannot load a saved session".into()));
            }
        };

        let mut choices =
            Choices { agent, session: &id, modes, options: options.unwrap_or_default() };
        if let Some(model) = &self.descriptor.model {
            choices.choose(Category::Model, model).await?;
        }
        if let Some(mode) = self.settings.mode.as_deref().or_else(|| known?.mode(self.settings)) {
            choices.choose(Category::Mode, mode).await?;
        }
        let steering = hello.meta.as_ref().and_then(|meta| meta.get("steering"));
        Ok(Session {
            id,
            known,
            steerable: steering.is_some_and(|steering| steering["supported"] == true),
            preamble: preamble.map(|text| format!("<context>\n{text}\n</context>\n")),
        })
    }

    fn servers(
        &self,
        known: Option<Known>,
        can: &AgentCapabilities,
    ) -> Result<Vec<McpServer>, Setback> {
        // Codex has ours from its configuration, which alone can carry a timeout.
        let ours = (known != Some(Known::Codex)).then(|| Ok(McpServer::Stdio(self.bridge.clone())));
        let theirs = self.settings.mcp_servers.iter().map(|(name, server)| match server {
            acp::McpServer::Stdio { command, env } => {
                let server =
                    McpServerStdio::new(name, command.first().cloned().unwrap_or_default());
                let env = env.iter().map(|(name, value)| EnvVariable::new(name, value));
                let args = command.iter().skip(1).cloned();
                Ok(McpServer::Stdio(server.args(args.collect()).env(env.collect())))
            }
            acp::McpServer::Http { url, headers } if can.mcp_capabilities.http => {
                let headers = headers.iter().map(|(name, value)| HttpHeader::new(name, value));
                Ok(McpServer::Http(McpServerHttp::new(name, url).headers(headers.collect())))
            }
            acp::McpServer::Http { .. } => {
                Err(Setback::Refused(format!("it cannot reach the MCP server {name} over HTTP")))
            }
        });
        ours.into_iter().chain(theirs).collect()
    }
}

struct Choices<'a> {
    agent: &'a ConnectionTo<Agent>,
    session: &'a SessionId,
    modes: Option<SessionModeState>,
    options: Vec<SessionConfigOption>,
}

impl Choices<'_> {
    /// An agent may settle for something like what it was asked for. That is a refusal too.
    async fn choose(&mut self, category: Category, wanted: &str) -> Result<(), Setback> {
        let offered = self.offered(&category);
        let problem = match (self.set(&category, wanted).await, self.select(&category)) {
            (Err(error), _) if is_gone(&error) => return Err(Setback::Gone),
            (Err(error), _) => describe(&error),
            (Ok(()), Some((_, select))) if *select.current_value.0 != *wanted => {
                format!("it chose {} instead", select.current_value)
            }
            (Ok(()), _) => return Ok(()),
        };
        let what = if category == Category::Model { "model" } else { "mode" };
        let offered = match offered.join(", ") {
            list if list.is_empty() => list,
            list => format!(". It offers {}", cut(list, MAX_LIST_BYTES)),
        };
        Err(Setback::Refused(format!("it refused the {what} {wanted} ({problem}){offered}")))
    }

    async fn set(&mut self, category: &Category, wanted: &str) -> Result<(), Error> {
        let (agent, session) = (self.agent, self.session.clone());
        match self.select(category) {
            Some((_, select)) if *select.current_value.0 == *wanted => {}
            Some((option, _)) => {
                let request =
                    SetSessionConfigOptionRequest::new(session, option.id.clone(), wanted);
                self.options = agent.send_request(request).block_task().await?.config_options;
            }
            // Agents from before configuration options have a method for each.
            None if *category == Category::Model => {
                let params = json!({ "sessionId": session, "modelId": wanted });
                agent
                    .send_request(UntypedMessage::new("session/set_model", params)?)
                    .block_task()
                    .await?;
            }
            None if self.offered(category).iter().any(|mode| mode == wanted) => {
                agent
                    .send_request(SetSessionModeRequest::new(session, wanted.to_owned()))
                    .block_task()
                    .await?;
            }
            None => return Err(Error::invalid_params()),
        }
        Ok(())
    }

    fn select(&self, category: &Category) -> Option<(&SessionConfigOption, &SessionConfigSelect)> {
        self.options.iter().find_map(|option| match &option.kind {
            SessionConfigKind::Select(select) if option.category.as_ref() == Some(category) => {
                Some((option, select))
            }
            _ => None,
        })
    }

    fn offered(&self, category: &Category) -> Vec<String> {
        match self.select(category).map(|(_, select)| &select.options) {
            Some(SessionConfigSelectOptions::Ungrouped(options)) => {
                options.iter().map(|option| option.value.to_string()).collect()
            }
            Some(SessionConfigSelectOptions::Grouped(groups)) => groups
                .iter()
                .flat_map(|group| &group.options)
                .map(|it| it.value.to_string())
                .collect(),
            _ => {
                let modes = self.modes.iter().filter(|_| *category == Category::Mode);
                modes.flat_map(|modes| &modes.available_modes).map(|it| it.id.to_string()).collect()
            }
        }
    }
}
