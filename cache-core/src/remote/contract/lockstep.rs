//! The same random operations on a server and in memory must get the same answers.

use super::*;
use crate::remote::Effect;
use crate::remote::Release;

/// Whole hours, so that the time a run takes changes no answer.
fn hours(length: Millis) -> Millis {
    (length + HOUR / 2).div_euclid(HOUR)
}

struct Run {
    pods: [Pod; 2],
    random: fastrand::Rng,
    loads: Vec<Load>,
    /// Without names and the namespace, which cost a Cluster a command per slot.
    is_narrow: bool,
}

impl Run {
    fn entry(&mut self) -> Entry {
        let random = &mut self.random;
        Entry { field: ["1:a", "1:b"][random.usize(..2)], ..Entry::new(["x", "y"][random.usize(..2)], random.u8(..2)) }
    }

    /// Describes one operation and its answer.
    async fn step(&mut self) -> String {
        let (entry, random) = (self.entry(), &mut self.random.fork());
        let pod = &self.pods[random.usize(..2)];
        let recent = self.loads.iter().rev().nth(random.usize(..3)).cloned();
        let number = |token| self.loads.iter().position(|load| load.token == token);
        match (random.u8(..10), recent) {
            (0..3, Some(load)) => {
                let [refresh, fresh] = [[1, 2], [0, 2], [0, 0]][random.usize(..3)].map(|length| length * HOUR);
                let lifetime = Lifetime { refresh, fresh, stale: random.i64(0..2) * 4 * HOUR, ..FRESH };
                // A commit is repeated only after a lost reply, so with nothing in between.
                let is_repeat = !pod.remote.renew(&load.entry.key, load.token, HOUR, &[]).await.unwrap();
                let is_stored = pod.commit(&load, lifetime, &random.u64(..).to_le_bytes()).await;
                // As the engine does, since a refusal need not end the lease.
                pod.remote.release(&load.entry.key, load.token, &Release::Done).await.unwrap();
                format!("commit {:?}: {}", number(load.token), is_stored && !is_repeat)
            }
            (3, Some(Load { entry, token, .. })) => {
                pod.remote.release(&entry.key, token, &Release::Done).await.unwrap();
                format!("release {:?}", number(token))
            }
            (4, _) => {
                let effect = [Effect::Remove, Effect::MarkStale][random.usize(..2)];
                let notice = match random.u8(..if self.is_narrow { 6 } else { 8 }) {
                    0..3 => Notice::Key(entry.key, effect),
                    3..6 => Notice::Tag(entry.tags[random.usize(..2)], effect),
                    6 => Notice::Name(entry.key.name),
                    _ => Notice::Namespace,
                };
                pod.remote.invalidate(&notice).await.unwrap();
                format!("{notice:?}")
            }
            _ => {
                let wants = [Window::Fresh, Window::Due, Window::Stale].map(Want::Value);
                let want = *random
                    .choice(wants.iter().chain(&wants).chain(&[Want::Refresh, Want::Replace]).collect::<Vec<_>>())
                    .unwrap();
                let (token, asks_for_lease) = (Token::new(), want == Want::Replace || random.u8(..4) > 0);
                let read = entry.read(token);
                let Reply { stored, next } =
                    pod.ask(Read { want, request: read.request.filter(|_| asks_for_lease), ..read }).await;
                let stored = stored.map(|stored| (number(stored.id), stored.remaining.map(hours), stored.bytes));
                let asked = format!("read {entry:?} for {want:?}: {stored:?}");
                match next {
                    Next::Wait { holder, remaining, .. } => {
                        format!("{asked} wait {:?} {}", number(holder), hours(remaining))
                    }
                    Next::Load(snapshot) => {
                        self.loads.push(Load { entry, token, snapshot });
                        format!("{asked} load")
                    }
                    next => format!("{asked} {next:?}"),
                }
            }
        }
    }

    async fn notices(&self) -> [Vec<Heard>; 2] {
        let mut heard = [self.pods[0].heard().await, self.pods[1].heard().await];
        heard.iter_mut().for_each(|heard| heard.retain(|heard| matches!(heard, Heard::Notice(_))));
        heard
    }
}

async fn agrees_with_memory(server: Server) {
    let is_narrow = matches!(server, Server::Cluster(_));
    let start = async |server: &Server| Run {
        pods: [server.pod().await, server.pod().await],
        random: fastrand::Rng::with_seed(1),
        loads: Vec::new(),
        is_narrow,
    };
    let (mut real, mut model) = (start(&server).await, start(&Server::memory()).await);
    let mut answers = String::new();
    for step in 0..5_000 {
        let answer = real.step().await;
        assert_eq!(answer, model.step().await, "step {step}");
        answers += &answer;
    }
    assert_eq!(real.notices().await, model.notices().await);
    for kind in [": true", ": false", " wait ", " load", "Serve", "Unleased"] {
        assert!(answers.matches(kind).count() > 50, "too few answers with {kind:?}");
    }
}

#[tokio::test]
async fn redis_answers_as_memory_does() {
    agrees_with_memory(Server::redis()).await;
}

#[tokio::test]
async fn a_cluster_answers_as_memory_does() {
    agrees_with_memory(Server::cluster()).await;
}
