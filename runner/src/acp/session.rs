//! From a process that has just started to a session with the right model and mode.

use agent_client_protocol::Agent;
use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, ClientCapabilities, ClientSessionCapabilities, EnvVariable, HttpHeader,
    Implementation, InitializeRequest, LoadSessionRequest, McpServer, McpServerHttp,
    McpServerStdio, NewSessionRequest, NoticeCapabilities, ResumeSessionRequest,
    SessionConfigOptionCategory as Category, SessionId, SystemPrompt,
};
use holdover_protocol::acp::{self, AcpSettings};
use holdover_protocol::command::ProviderDescriptor;

use super::choices::Choices;
use super::error::OpenError;
use super::known::KnownAgent;
use super::skills::Skills;

/// Events and results repeat a session's id, and each must fit a frame.
const MAX_ID_BYTES: usize = 4096;

pub struct Session {
    pub id: SessionId,
    pub known: Option<KnownAgent>,
    pub steerable: bool,
    /// Goes before the first prompt, for an agent that takes no system prompt.
    pub preamble: Option<String>,
}

pub struct Opening<'a> {
    pub descriptor: &'a ProviderDescriptor,
    pub settings: &'a AcpSettings,
    pub skills: Skills,
    pub bridge: McpServerStdio,
}

impl Opening<'_> {
    pub async fn open(self, agent: &ConnectionTo<Agent>) -> Result<Session, OpenError> {
        // Without this an agent says its warnings as if they were its answer.
        let notices = ClientSessionCapabilities::new().notices(NoticeCapabilities::default());
        let hello = InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(ClientCapabilities::new().session(notices))
            .client_info(Implementation::new("holdover", env!("CARGO_PKG_VERSION")));
        let hello = agent.send_request(hello).block_task().await?;
        if hello.protocol_version != ProtocolVersion::V1 {
            return Err(OpenError::Refused(
                "it does not speak version 1 of the Agent Client Protocol".into(),
            ));
        }
        let known = hello.agent_info.as_ref().and_then(KnownAgent::of);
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
        // A saved session lacks the instructions if its first prompt was lost. Only a load, which
        // replays the messages, shows that.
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
                return Err(OpenError::Failed("this agent cannot load a saved session".into()));
            }
        };
        if id.0.len() > MAX_ID_BYTES {
            return Err(OpenError::Refused(format!(
                "its session's id is over {MAX_ID_BYTES} bytes"
            )));
        }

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
        known: Option<KnownAgent>,
        can: &AgentCapabilities,
    ) -> Result<Vec<McpServer>, OpenError> {
        // Codex has ours from its configuration, which alone can carry a timeout.
        let ours =
            (known != Some(KnownAgent::Codex)).then(|| Ok(McpServer::Stdio(self.bridge.clone())));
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
                Err(OpenError::Refused(format!("it cannot reach the MCP server {name} over HTTP")))
            }
        });
        ours.into_iter().chain(theirs).collect()
    }
}
