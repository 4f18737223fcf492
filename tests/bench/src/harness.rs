//! Timing, interleaving and the table.

use std::hint::black_box;
use std::sync::{Barrier, LazyLock};
use std::time::Instant;

use rand::SeedableRng;
use rand::distr::Distribution;
use rand::rngs::SmallRng;
use tokio::runtime::{Builder, Runtime};

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// Runs as a task, as a request's handler does.
pub fn on_worker<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    RUNTIME.block_on(RUNTIME.spawn(work)).unwrap()
}

/// Nanoseconds per call on the slowest thread, while all call at once. `prepare` gives each
/// thread its own way to make the numbered call.
pub fn per_call<C: AsyncFnMut(usize) -> T, T>(threads: usize, calls: usize, prepare: impl Fn() -> C + Sync) -> f64 {
    let start = Barrier::new(threads);
    let run = |thread: usize| {
        let mut call = prepare();
        RUNTIME.block_on(async {
            call(0).await;
            start.wait();
            let began = Instant::now();
            for number in thread * calls..(thread + 1) * calls {
                black_box(call(black_box(number)).await);
            }
            began.elapsed()
        })
    };
    let slowest = std::thread::scope(|scope| {
        let running = Vec::from_iter((0..threads).map(|thread| scope.spawn(move || run(thread))));
        running.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
    });
    slowest.as_secs_f64() * 1e9 / calls as f64
}

/// Seeded draws from `keys` keys, with an exponent of 1.
pub fn zipf(keys: u64, draws: usize) -> Vec<u64> {
    let ranks = rand_distr::Zipf::new(keys as f64, 1.0).unwrap().sample_iter(SmallRng::seed_from_u64(1));
    ranks.take(draws).map(|rank| rank as u64 - 1).collect()
}

pub type Round<'a> = &'a mut dyn FnMut() -> f64;

pub fn print_header() {
    println!("| Work | Ours | Beside | Theirs | Theirs / ours |\n|---|---|---|---|---|");
}

/// Gives each side a turn in each round, and prints a row for each peer.
pub fn compare(work: &str, rounds: usize, ours: Round<'_>, peers: &mut [(&str, Round<'_>)]) {
    let (mut our_rounds, mut their_rounds) = (Vec::new(), vec![Vec::new(); peers.len()]);
    for _ in 0..rounds {
        our_rounds.push(ours());
        peers.iter_mut().zip(&mut their_rounds).for_each(|((_, peer), rounds)| rounds.push(peer()));
    }
    let (ours, mut text) = summary(our_rounds);
    let mut work = work;
    for ((peer, _), rounds) in peers.iter().zip(their_rounds) {
        let (theirs, their_text) = summary(rounds);
        println!("| {work} | {text} | {peer} | {their_text} | {} |", rounded(theirs / ours));
        (work, text) = ("", String::new());
    }
}

/// A row for a figure that has no peer.
pub fn print_alone(work: &str, figure: f64) {
    print_text(work, rounded(figure));
}

/// The same for counts, which are not rounded.
pub fn print_text(work: &str, text: impl std::fmt::Display) {
    println!("| {work} | {text} | | | |");
}

pub fn session(url: &str) -> tokio_postgres::Client {
    let (client, socket) = RUNTIME.block_on(tokio_postgres::connect(url, tokio_postgres::NoTls)).unwrap();
    RUNTIME.spawn(socket);
    client
}

/// The median, and its text with the range.
pub fn summary(mut rounds: Vec<f64>) -> (f64, String) {
    rounds.sort_by(f64::total_cmp);
    let [least, median, most] = [0, rounds.len() / 2, rounds.len() - 1].map(|place| rounds[place]);
    let range = if rounds.len() > 1 { format!(" ({}–{})", rounded(least), rounded(most)) } else { String::new() };
    (median, rounded(median) + &range)
}

fn rounded(number: f64) -> String {
    let decimals = usize::from(number < 100.0) + usize::from(number < 10.0);
    format!("{number:.decimals$}")
}
