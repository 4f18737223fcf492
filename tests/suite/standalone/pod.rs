//! A pod for tests that kill, pause or multiply processes. It reports on standard output, and ends
//! by itself within a minute.

use std::fs::{self, File};
use std::future::pending;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use cache_core::{Cache, Policy};
use clap::{Parser, Subcommand};

const LEASE: Duration = Duration::from_secs(1);
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Arguments {
    redis: String,
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Adds to the number in a file, under the lock, and fails if it finds another holder inside.
    Count { file: PathBuf, times: u32 },
    /// Holds the lock until it is lost.
    Hold,
    /// Starts a load of item 7 that never ends.
    Hang,
    /// Under libfaketime: steps the wall clock through this file, and counts the loads.
    Travel { clock: PathBuf },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments { redis, task } = Arguments::parse();
    let cache = Cache::builder().redis(redis).store_timeout(Duration::from_secs(10)).build()?;
    tokio::time::timeout(LIFETIME, run(&cache, task)).await?
}

async fn run(cache: &Cache, task: Task) -> anyhow::Result<()> {
    match task {
        Task::Count { file, times } => {
            for _ in 0..times {
                let add_one = async || {
                    File::create_new(file.with_extension("inside"))?;
                    let count: u32 = fs::read_to_string(&file)?.parse()?;
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    fs::write(&file, (count + 1).to_string())?;
                    anyhow::Ok(fs::remove_file(file.with_extension("inside"))?)
                };
                cache.lock("job", LIFETIME).block(LIFETIME, add_one).await??;
            }
            println!("done");
        }
        Task::Hold => {
            let guard = cache.lock("job", LEASE).acquire(LIFETIME).await?;
            println!("held");
            guard.lost().await;
            println!("lost, and release says: {:?}", guard.release().await);
        }
        Task::Hang => {
            let items = cache.named::<u64, u64>("item", Policy::new(LIFETIME).sync().lease(LEASE));
            let hang = async || {
                println!("loading");
                pending::<anyhow::Result<_>>().await
            };
            items.tags(|key| ["all".to_owned(), format!("item:{key}")]).get_or_load(&7, hang).await?;
        }
        Task::Travel { clock } => {
            let get = async |name, ttl| {
                cache.named::<(), ()>(name, Policy::new(ttl)).get_or_load(&(), async || anyhow::Ok(())).await
            };
            let (start, loads) = (SystemTime::now(), |name| cache.stats().of(name).loads_started);
            get("lasting", LIFETIME).await?;
            fs::write(&clock, "+400d")?;
            get("lasting", LIFETIME).await?;
            println!("{} days ahead: {} load", start.elapsed()?.as_secs() / 86_400, loads("lasting"));
            get("brief", Duration::from_millis(50)).await?;
            fs::write(&clock, "-400d")?;
            tokio::time::sleep(Duration::from_millis(100)).await;
            get("brief", Duration::from_millis(50)).await?;
            println!("behind: {}, {} loads", start.elapsed().is_err(), loads("brief"));
        }
    }
    Ok(())
}
