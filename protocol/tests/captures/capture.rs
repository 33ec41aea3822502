//! Reads the files in `tests/data`.

use std::fs;

use holdover_protocol::codec::{Binding, Codec};
use holdover_protocol::event::Event;
use holdover_protocol::message::FromRunner;
use serde::de::DeserializeOwned;
use serde_json::Value;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

pub fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

pub fn typed<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_else(|error| panic!("{error}: {value}"))
}

pub fn string(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn vectors() -> Value {
    json(&fs::read_to_string(format!("{DATA}/vectors.json")).unwrap())
}

/// One run of the three handshake messages and all that followed on that socket.
pub struct Connection {
    pub hello: Value,
    pub challenge: Value,
    pub response: Value,
    pub welcome: Value,
    /// After the welcome, each with whether the Runner sent it.
    pub frames: Vec<(bool, Value)>,
}

impl Connection {
    pub fn codec(&self) -> Codec {
        let binding = Binding {
            connection_id: typed(&self.welcome["connectionId"]),
            connection_lease_id: typed(&self.welcome["connectionLeaseId"]),
        };
        Codec::new(typed(&self.hello["payload"]), binding)
    }

    pub fn runner_messages(&self) -> Vec<FromRunner> {
        let frames = self.frames.iter().filter(|(from_runner, _)| *from_runner);
        frames
            .map(|(_, frame)| self.codec().decode_from_runner(&frame.to_string()).unwrap())
            .collect()
    }

    pub fn events(&self) -> impl Iterator<Item = Event> + use<> {
        self.runner_messages().into_iter().filter_map(|message| match message {
            FromRunner::Event(event) => Some(event),
            _ => None,
        })
    }

    /// The payloads of one kind of message.
    pub fn payloads(&self, kind: &str) -> impl Iterator<Item = &Value> {
        let frames = self.frames.iter().filter(move |(_, frame)| frame["kind"] == kind);
        frames.map(|(_, frame)| &frame["payload"])
    }
}

pub fn transcript(name: &str) -> Vec<Connection> {
    let text = fs::read_to_string(format!("{DATA}/{name}.jsonl")).unwrap();
    let lines = text.lines().map(json).filter(|line| line["dir"] != "note");
    let frames: Vec<_> = lines.map(|line| (line["dir"] == "r2c", line["frame"].clone())).collect();
    let connections = frames.chunk_by(|_, (_, next)| next["kind"] != "auth_hello");
    connections
        .map(|frames| Connection {
            hello: frames[0].1.clone(),
            challenge: frames[1].1.clone(),
            response: frames[2].1.clone(),
            welcome: frames[3].1.clone(),
            frames: frames[4..].to_vec(),
        })
        .collect()
}

pub fn all_transcripts() -> Vec<Vec<Connection>> {
    let names = fs::read_dir(DATA).unwrap().map(|entry| entry.unwrap().file_name());
    let found: Vec<_> =
        names.filter_map(|name| Some(transcript(name.to_str()?.strip_suffix(".jsonl")?))).collect();
    assert!(!found.is_empty());
    found
}
