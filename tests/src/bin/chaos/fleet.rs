//! The pods of a run, and the faults that it does to them.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread::{JoinHandle, sleep};
use std::time::Duration;

use test_servers::{Process, Redis, wait_for};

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

pub struct Fleet {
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
        Ok(fleet)
    }

    fn launch(&self, place: usize) -> anyhow::Result<Pod> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["pod", &self.origin.url()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.args(self.servers.arguments_for(place));
        let (started, mut process) = (now(), Process::spawn(&mut command));
        let lines = BufReader::new(process.0.stdout.take().expect("it is piped")).lines();
        // A line is one write, so a kill cannot cut it short.
        let events =
            lines.map(|line| serde_json::from_str(&line.expect("a pod writes text")).expect("a pod writes events"));
        Ok(Pod { process, life: std::thread::spawn(move || Life { place, started, events: events.collect() }) })
    }

    /// Returns when the fault is over. The first pod is never killed, so that its memory tells.
    pub fn inflict(&mut self, fault: Fault, round: usize) -> anyhow::Result<Incident> {
        let began = now();
        let victim = match fault {
            Fault::KillPod => Some(1 + round % (PODS - 1)),
            Fault::PausePod => Some(round % PODS),
            Fault::Partition => Some(round % PROXIED),
            _ => None,
        };
        let place = victim.unwrap_or_default();
        match fault {
            Fault::KillPod => {
                self.pods[place].process.kill();
                let successor = self.launch(place)?;
                let killed = std::mem::replace(&mut self.pods[place], successor);
                self.ended.push(killed.life.join().expect("its events are well formed"));
            }
            Fault::PausePod => {
                self.pods[place].process.pause();
                sleep(Duration::from_secs(4));
                self.pods[place].process.resume();
            }
            _ => self.servers.inflict(fault, round, victim, &self.origin)?,
        }
        Ok(Incident { fault, span: Span::since(began), victim })
    }

    /// Each pod reads every entry once more, and ends.
    pub fn stop(mut self) -> anyhow::Result<Vec<Life>> {
        self.pods.iter_mut().for_each(|pod| drop(pod.process.0.stdin.take()));
        for Pod { mut process, life } in std::mem::take(&mut self.pods) {
            anyhow::ensure!(process.0.wait()?.success(), "a pod failed");
            self.ended.push(life.join().expect("its events are well formed"));
        }
        wait_for("every lease to end", || !self.servers.has_leases());
        Ok(std::mem::take(&mut self.ended))
    }
}
