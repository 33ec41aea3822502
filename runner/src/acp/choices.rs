//! Setting a session's model and mode, by whichever means the agent offers.

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    SessionConfigKind, SessionConfigOption, SessionConfigOptionCategory as Category,
    SessionConfigSelect, SessionConfigSelectOptions, SessionId, SessionModeState,
    SetSessionConfigOptionRequest, SetSessionModeRequest,
};
use agent_client_protocol::{Agent, Error, UntypedMessage};
use serde_json::json;

use super::error::{OpenError, describe, is_gone};
use crate::log::cut;

const MAX_LIST_BYTES: usize = 2048;

pub struct Choices<'a> {
    pub agent: &'a ConnectionTo<Agent>,
    pub session: &'a SessionId,
    pub modes: Option<SessionModeState>,
    pub options: Vec<SessionConfigOption>,
}

impl Choices<'_> {
    /// An agent may settle for something like what it was asked for. That is a refusal too.
    pub async fn choose(&mut self, category: Category, wanted: &str) -> Result<(), OpenError> {
        let offered = self.offered(&category);
        let problem = match (self.set(&category, wanted).await, self.select(&category)) {
            (Err(error), _) if is_gone(&error) => return Err(OpenError::Gone),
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
        Err(OpenError::Refused(format!("it refused the {what} {wanted} ({problem}){offered}")))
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
