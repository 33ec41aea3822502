//! Agents that speak at a steady pace, and viewers who time each word.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::{Instant, sleep_until};

use super::api::Api;
use super::checker::Anomalies;
use super::puppet::Puppet;
use super::viewer::Viewer;
use crate::latency::Timings;

/// The most words that one agent says.
const MAX_WORDS: usize = 100_000;

pub struct Chatter<'a> {
    puppets: &'a [Puppet],
    pace: Duration,
    pub began: Instant,
    /// How many words each agent says in all.
    words: Cell<usize>,
    /// From when a word was due, so a late agent counts too.
    pub delays: RefCell<Timings>,
}

impl<'a> Chatter<'a> {
    /// Viewers for every `nth` run, with the place of each among `puppets`.
    pub async fn viewers(
        api: &Api,
        puppets: &[Puppet],
        nth: usize,
    ) -> Result<Vec<(usize, Viewer)>> {
        let mut viewers = Vec::new();
        for (place, puppet) in puppets.iter().enumerate().step_by(nth) {
            viewers.push((place, Viewer::open(api, puppet.run, MAX_WORDS).await?));
        }
        Ok(viewers)
    }

    pub fn begin(puppets: &'a [Puppet], pace: Duration) -> Self {
        let (words, delays) = (Cell::new(MAX_WORDS), RefCell::default());
        Self { puppets, pace, began: Instant::now(), words, delays }
    }

    /// The agents are spread evenly over each beat.
    fn due(&self, place: usize, word: usize) -> Instant {
        self.began + self.pace.mul_f64(word as f64 + place as f64 / self.puppets.len() as f64)
    }

    /// Goes on until `work` is done and every viewer has every word. Gives the viewers' anomalies.
    pub async fn during(
        &self,
        viewers: Vec<(usize, Viewer)>,
        work: impl Future<Output = Result<()>>,
    ) -> Result<Anomalies> {
        let work = async {
            work.await?;
            // One more beat, which no viewer can be past.
            let beats = self.began.elapsed().div_duration_f64(self.pace) as usize;
            self.words.set(MAX_WORDS.min(beats + 2));
            Ok(())
        };
        let viewing = try_join_all(viewers.into_iter().map(|(place, it)| self.view(place, it)));
        let ((), (), found) = tokio::try_join!(work, self.speak(), viewing)?;
        Ok(found.into_iter().sum())
    }

    pub fn words_said(&self) -> usize {
        self.words.get() * self.puppets.len()
    }

    async fn speak(&self) -> Result<()> {
        for word in (0..).take_while(|word| *word < self.words.get()) {
            for (place, puppet) in self.puppets.iter().enumerate() {
                let due = self.due(place, word);
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                puppet.say(word..word + 1).await?;
            }
        }
        Ok(())
    }

    async fn view(&self, place: usize, mut viewer: Viewer) -> Result<Anomalies> {
        while viewer.reader.reached() < self.words.get() {
            let before = viewer.reader.reached();
            viewer.until("text").await?;
            for word in before..viewer.reader.reached() {
                let due = self.due(place, word);
                self.delays.borrow_mut().record(due - self.began, due.elapsed());
            }
        }
        Ok(viewer.reader.anomalies(self.words.get()))
    }
}
