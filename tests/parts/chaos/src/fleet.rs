//! The pods of a run, and the faults that it does to them.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread::{JoinHandle, sleep};
use std::time::Duration;

use anyhow::Context;
use test_servers::{Moto, Process, Redis, wait_for};

use crate::event::{Event, Moment, Span, now};
use crate::faults::{Deployment, Fault, Incident};
use crate::servers::{PROXIED, Servers};

const PODS: usize = 4;

/// All that one process said.
pub struct Life {
    pub place: usize,
    pub started: Moment,
    pub events: Vec<Event>,
}

struct Pod {
    process: Process,
    life: JoinHandle<Life>,
}

impl Pod {
    fn spawn(place: usize, arguments: &[String]) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments).envs(Moto::ENVIRONMENT).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (started, mut process) = (now(), Process::spawn(&mut command));
        let lines = BufReader::new(process.0.stdout.take().expect("it is piped")).lines();
        // A line is one write, so a kill cannot cut it short.
        let events =
            lines.map(|line| serde_json::from_str(&line.expect("a pod writes text")).expect("a pod writes events"));
        Ok(Self { process, life: std::thread::spawn(move || Life { place, started, events: events.collect() }) })
    }
}

pub struct Fleet {
    /// After them comes the writer, if there is one.
    pods: Vec<Pod>,
    ended: Vec<Life>,
    servers: Servers,
    origin: Redis,
}

impl Fleet {
    pub fn start(deployment: Deployment) -> anyhow::Result<Self> {
        let origin = Redis::start();
        let servers = Servers::start(deployment, &origin)?;
        let mut fleet = Self { pods: Vec::new(), ended: Vec::new(), servers, origin };
        fleet.pods = (0..PODS).map(|place| fleet.launch(place)).collect::<anyhow::Result<_>>()?;
        if let Some(database) = fleet.servers.followed() {
            fleet.pods.push(Pod::spawn(PODS, &["writer".to_owned(), database.server.url()])?);
        }
        Ok(fleet)
    }

    fn launch(&self, place: usize) -> anyhow::Result<Pod> {
        let mut arguments = vec!["pod".to_owned(), self.origin.url()];
        arguments.extend(self.servers.arguments_for(place));
        arguments.extend(self.servers.followed().map(|database| format!("--follow={}", database.url_for(place))));
        Pod::spawn(place, &arguments)
    }

    /// Returns when the fault is over. The first pod is never killed, so that its memory tells.
    pub fn inflict(&mut self, fault: Fault, round: usize) -> anyhow::Result<Incident> {
        let began = now();
        let victim = match fault {
            Fault::KillPod => Some(1 + round % (PODS - 1)),
            Fault::PausePod => Some(round % PODS),
            Fault::KillRelay | Fault::PauseRelay => Some(self.relay_other_than_first()?),
            Fault::Partition => Some(round % PROXIED),
            _ => None,
        };
        let place = victim.unwrap_or_default();
        let mut rewind = None;
        match fault {
            Fault::KillPod | Fault::KillRelay => {
                self.pods[place].process.kill();
                let successor = self.launch(place)?;
                let killed = std::mem::replace(&mut self.pods[place], successor);
                self.ended.push(killed.life.join().expect("its events are well formed"));
            }
            Fault::PausePod | Fault::PauseRelay => {
                self.pods[place].process.pause();
                sleep(Duration::from_secs(4));
                self.pods[place].process.resume();
            }
            _ => rewind = self.servers.inflict(fault, round, victim, &self.origin)?,
        }
        Ok(Incident { fault, span: Span::since(began), victim, rewind })
    }

    fn relay_other_than_first(&self) -> anyhow::Result<usize> {
        let database = self.servers.followed().context("no pod relays in this deployment")?;
        if database.relay() == 0 {
            self.pods[0].process.pause();
            wait_for("another pod to take over", || database.relay() != 0);
            self.pods[0].process.resume();
        }
        Ok(database.relay())
    }

    /// Each pod reads every entry once more, and ends.
    pub fn stop(mut self) -> anyhow::Result<Vec<Life>> {
        self.pods.iter_mut().for_each(|pod| drop(pod.process.0.stdin.take()));
        for Pod { mut process, life } in std::mem::take(&mut self.pods) {
            anyhow::ensure!(process.0.wait()?.success(), "a pod failed");
            self.ended.push(life.join().expect("its events are well formed"));
        }
        wait_for("every lease to end", || !self.servers.has_leases_in_redis());
        Ok(std::mem::take(&mut self.ended))
    }
}
