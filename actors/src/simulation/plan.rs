//! What a schedule's runs are to do, drawn from its seed.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use holdover_config::{Config, Lifecycle, Name};
use holdover_protocol::catalog::FINISH_TOOL;
use holdover_storage::{RunId, SessionId};
use serde_json::Value;

use super::executor::{between, chance, pick, up_to};
use super::{SECOND, World};
use crate::run::Spec;

const TOOLS: [&str; 5] = ["pay", "ship", "refund", "note", "look"];

pub static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let file = "
        environments.local.state_dir = '/runners'
        environments.ssh = { destination = 'host', state_dir = '/runners' }
        [tools]
        pay = { url = 'http://tools/', timeout = '5s' }
        ship = { url = 'http://tools/', timeout = '5s', receipt_url = 'http://tools/receipts' }
        refund = { url = 'http://tools/', timeout = '5s', approval = true }
        note = { url = 'http://tools/', timeout = '5s', effect = 'idempotent' }
        look = { url = 'http://tools/', timeout = '5s', effect = 'read' }
        [agents]
        near = { scripted = true, tools = ['pay', 'ship', 'refund', 'note', 'look'], environment = 'local' }
        far = { scripted = true, tools = ['pay', 'ship', 'refund', 'note', 'look'], environment = 'ssh' }
    ";
    Config::parse(file, "/holdover.toml".as_ref(), &|_| None).unwrap()
});

#[derive(Debug, PartialEq)]
pub enum Step {
    Word(String),
    EndMessage,
    /// `name` is unique in the schedule.
    Call {
        tool: &'static str,
        name: String,
    },
    /// Gives up on the calls that are open. Its Runner still waits for their results.
    Abandon,
    /// Waits for the results of all calls so far.
    Await,
    UseTokens(u64),
    /// Only a Stop ends the turn.
    Hang,
}

/// Something rare that drives a run to one of its limits, whether or not the storm is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ordeal {
    /// Its agent begins with more calls at once than may be open.
    FloodOfCalls,
    /// More steers come at once than may wait.
    FloodOfSteers,
    /// Each of its tool requests is refused.
    ToolsDown,
    /// A remote environment fails for longer than a start may take.
    EnvironmentDown,
    /// Each Runner that is launched for it dies before it dials.
    RunnersDie,
    /// Once its turn has begun, no attempt of its Runner's gets as far as a welcome.
    RunnerCutOff,
}

impl Ordeal {
    /// Those that take thousands of steps are the rarest.
    fn random() -> Option<Self> {
        match between(0..300) {
            0 => Some(Self::FloodOfCalls),
            1 => Some(Self::FloodOfSteers),
            2 => Some(Self::RunnerCutOff),
            3..5 => Some(Self::RunnersDie),
            5..8 => Some(Self::ToolsDown),
            8..11 => Some(Self::EnvironmentDown),
            _ => None,
        }
    }
}

pub struct Plan {
    pub run: RunId,
    pub session: SessionId,
    pub spec: Arc<Spec>,
    pub script: Vec<Step>,
    pub ordeal: Option<Ordeal>,
}

/// The settings that a task's runs share.
pub fn task(name: &str) -> Spec {
    let (agent_name, agent) = pick(&Vec::from_iter(&CONFIG.agents));
    let mut agent = agent.clone();
    agent.lifecycle = if chance(0.6) { Lifecycle::Warm } else { Lifecycle::PerTurn };
    agent.idle_timeout = SECOND + up_to(20 * SECOND);
    agent.keep_deltas = chance(0.75);
    agent.budget.max_tool_calls = chance(0.1).then_some(1);
    let task = Name::try_from(name.to_owned()).unwrap();
    Spec {
        company: task.clone(),
        task,
        agent_name: agent_name.clone(),
        budget: agent.budget,
        agent,
        prompt: String::new(),
        criteria: Vec::new(),
        metadata: Value::Null,
    }
}

impl Plan {
    pub fn random(world: &World, session: SessionId, task: &Spec) -> Rc<Self> {
        let call = |tool| Step::Call { tool, name: format!("call-{}", world.next_number()) };
        let (mut script, ordeal) = (Vec::new(), Ordeal::random());
        if ordeal == Some(Ordeal::FloodOfCalls) {
            // These stay open until someone approves them.
            script.extend((0..70).map(|_| call("refund")));
        }
        for _ in 0..between(1..6) {
            match between(0..10) {
                0..3 => {
                    let word = |_| Step::Word(format!("wörd{} ", world.next_number()));
                    script.extend((0..between(1..8)).map(word).chain([Step::EndMessage]));
                }
                3..6 => script.extend([call(pick(&TOOLS)), Step::Await]),
                6 if chance(0.5) => script.push(call(pick(&TOOLS))),
                6 => script.extend([call(pick(&TOOLS)), Step::Abandon]),
                7 => script.push(Step::UseTokens(between(1..1000) as u64)),
                _ => script.extend([call(FINISH_TOOL), Step::Await]),
            }
        }
        script.extend(chance(0.1).then_some(Step::Hang));
        Self::add(world, session, task, script, ordeal)
    }

    pub fn scripted(world: &World, session: SessionId, task: &Spec, script: Vec<Step>) -> Rc<Self> {
        Self::add(world, session, task, script, None)
    }

    fn add(
        world: &World,
        session: SessionId,
        task: &Spec,
        script: Vec<Step>,
        ordeal: Option<Ordeal>,
    ) -> Rc<Self> {
        let run: RunId = world.new_id();
        let spec = Spec { prompt: format!("prompt of {run}"), ..task.clone() };
        let plan = Rc::new(Self { run, session, spec: Arc::new(spec), script, ordeal });
        world.plans.borrow_mut().insert(run, plan.clone());
        plan
    }

    /// Each call's tool and name.
    pub fn calls(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.script.iter().filter_map(|step| match step {
            Step::Call { tool, name } => Some((*tool, name.as_str())),
            _ => None,
        })
    }
}
