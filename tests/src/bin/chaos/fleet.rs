//! The servers and pods of a run, and the faults that it does to them.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread::{JoinHandle, sleep};
use std::time::Duration;

use test_servers::{Flow, Process, Proxy, Redis, Sentinel, wait_for};

use crate::event::{Event, Moment, Span, now};

/// The first pods reach Redis through a proxy each, as at a managed endpoint, and the rest ask Sentinel.
const PROXIED: usize = 2;
const PODS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    KillPod,
    PausePod,
    Restart,
    Freeze,
    Flush,
    Partition,
    Failover,
    RestoreSnapshot,
}

impl Fault {
    pub const ALL: [Self; 8] = [
        Self::KillPod,
        Self::PausePod,
        Self::Restart,
        Self::Freeze,
        Self::Flush,
        Self::Partition,
        Self::Failover,
        Self::RestoreSnapshot,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::KillPod => "pod killed",
            Self::PausePod => "pod paused 4 s",
            Self::Restart => "Redis restarted empty",
            Self::Freeze => "Redis frozen 3 s",
            Self::Flush => "Redis flushed",
            Self::Partition => "pod partitioned 6 s",
            Self::Failover => "failover",
            Self::RestoreSnapshot => "restart from a snapshot",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Incident {
    pub fault: Fault,
    pub span: Span,
    /// The place of the pod that it hit, or `None` if it hit Redis.
    pub victim: Option<usize>,
}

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
    proxies: Vec<Proxy>,
    redis: Sentinel,
    origin: Redis,
    _runtime: tokio::runtime::Runtime,
}

impl Fleet {
    pub fn start() -> anyhow::Result<Self> {
        let (runtime, redis) =
            (tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?, Sentinel::start());
        let proxies = (0..PROXIED).map(|_| runtime.block_on(Proxy::to(redis.servers[0].port))).collect();
        let mut fleet =
            Self { pods: Vec::new(), ended: Vec::new(), proxies, redis, origin: Redis::start(), _runtime: runtime };
        fleet.pods = (0..PODS).map(|place| fleet.launch(place)).collect::<anyhow::Result<_>>()?;
        Ok(fleet)
    }

    fn launch(&self, place: usize) -> anyhow::Result<Pod> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["pod", &self.origin.url()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        match self.proxies.get(place) {
            Some(proxy) => command.arg(proxy.url()),
            None => command.args([&self.redis.sentinel.url(), "--is-sentinel"]),
        };
        let (started, mut process) = (now(), Process::spawn(&mut command));
        let lines = BufReader::new(process.0.stdout.take().expect("it is piped")).lines();
        // A line is one write, so a kill cannot cut it short.
        let events =
            lines.map(|line| serde_json::from_str(&line.expect("a pod writes text")).expect("a pod writes events"));
        Ok(Pod { process, life: std::thread::spawn(move || Life { place, started, events: events.collect() }) })
    }

    fn primary(&mut self) -> &mut Redis {
        let primary = self.redis.primary();
        &mut self.redis.servers[primary]
    }

    /// Returns when the fault is over. The first pod is never killed, so that its memory tells.
    pub fn inflict(&mut self, fault: Fault, round: usize) -> anyhow::Result<Incident> {
        let (began, seconds) = (now(), Duration::from_secs);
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
                sleep(seconds(4));
                self.pods[place].process.resume();
            }
            Fault::Restart => {
                let primary = self.primary();
                primary.process.kill();
                _ = std::fs::remove_file(primary.snapshot_path());
                sleep(seconds(1));
                primary.restart();
            }
            Fault::Freeze => {
                let primary = self.primary();
                primary.process.pause();
                sleep(seconds(3));
                primary.process.resume();
            }
            Fault::Flush => self.primary().run("FLUSHALL"),
            Fault::Partition => {
                self.proxies[place].set_all(Flow::Held);
                sleep(seconds(6));
                self.proxies[place].set_all(Flow::Open);
            }
            Fault::Failover => {
                self.redis.fail_over();
                let port = self.primary().port;
                self.proxies.iter().for_each(|proxy| proxy.redirect(port));
                self.redis.demote_the_other();
            }
            Fault::RestoreSnapshot => {
                let primary = self.primary();
                wait_for("a snapshot", || primary.try_run::<()>("SAVE").is_ok());
                sleep(seconds(1));
                primary.restart();
            }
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
        wait_for("every lease to end", || self.primary().keys("*:lock").is_empty());
        Ok(std::mem::take(&mut self.ended))
    }
}
