//! The protocol against what Paperclip's Runner really sent and accepted.

mod capture;
mod inbound;
mod transcripts;
mod vectors;
