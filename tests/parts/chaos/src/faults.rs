//! The faults of a run, and the deployments that suffer them.

use crate::event::{Moment, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Deployment {
    /// One primary, with a replica and Sentinel
    Single,
    /// Three primaries
    Cluster,
    /// Three shards behind one endpoint, with the rules of ElastiCache Serverless
    Hosted,
    /// As `single`, but the pods follow PostgreSQL, and another process makes every write in plain SQL
    Followed,
    /// PostgreSQL as the store, for half of the pods through PgBouncer
    Postgres,
    /// A SQLite file as the store
    Sqlite,
    /// Two Memcached servers as the store
    Memcached,
    /// moto as the store. It needs the feature `dynamodb`
    Dynamodb,
}

impl Deployment {
    pub fn label(self) -> &'static str {
        match self {
            Self::Single => "A single server",
            Self::Cluster => "A Cluster",
            Self::Hosted => "Shards behind a proxy",
            Self::Followed => "Following PostgreSQL",
            Self::Postgres => "PostgreSQL as the store",
            Self::Sqlite => "SQLite as the store",
            Self::Memcached => "Memcached as the store",
            Self::Dynamodb => "moto as the store",
        }
    }

    pub fn faults(self) -> &'static [Fault] {
        match self {
            Self::Single => &[
                Fault::KillPod,
                Fault::PausePod,
                Fault::Restart,
                Fault::Freeze,
                Fault::Flush,
                Fault::Partition,
                Fault::Failover,
                Fault::RestoreSnapshot,
                Fault::MoveAddress,
                Fault::ExpireCredentials,
            ],
            Self::Cluster => &[
                Fault::KillPod,
                Fault::PausePod,
                Fault::FreezeNode,
                Fault::FlushNode,
                Fault::MoveSlots,
                Fault::RestoreSnapshot,
            ],
            Self::Hosted => &[Fault::KillPod, Fault::PausePod, Fault::FreezeNode, Fault::Flush],
            Self::Followed => &[
                Fault::KillRelay,
                Fault::PauseRelay,
                Fault::RestartDatabase,
                Fault::CrashDatabase,
                Fault::HideLog,
                Fault::Partition,
                Fault::Failover,
                Fault::RestoreSnapshot,
            ],
            Self::Postgres => &[
                Fault::KillPod,
                Fault::PausePod,
                Fault::RestartDatabase,
                Fault::CrashDatabase,
                Fault::LockStore,
                Fault::EmptyStore,
                Fault::RestoreCopy,
            ],
            Self::Sqlite => &[Fault::KillPod, Fault::PausePod, Fault::LockStore, Fault::EmptyStore, Fault::RestoreCopy],
            Self::Memcached => {
                &[Fault::KillPod, Fault::PausePod, Fault::RestartNode, Fault::FreezeNode, Fault::FlushNode]
            }
            Self::Dynamodb => {
                &[Fault::KillPod, Fault::PausePod, Fault::FreezeNode, Fault::Throttle, Fault::LoseReplies]
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    KillPod,
    PausePod,
    Restart,
    Freeze,
    Flush,
    Partition,
    Failover,
    RestoreSnapshot,
    MoveAddress,
    ExpireCredentials,
    FreezeNode,
    FlushNode,
    MoveSlots,
    KillRelay,
    PauseRelay,
    RestartDatabase,
    CrashDatabase,
    HideLog,
    LockStore,
    EmptyStore,
    RestoreCopy,
    RestartNode,
    Throttle,
    LoseReplies,
}

impl Fault {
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
            Self::MoveAddress => "address moved",
            Self::ExpireCredentials => "credentials expired 3 s",
            Self::FreezeNode => "one node frozen 3 s",
            Self::FlushNode => "one node flushed",
            Self::MoveSlots => "slots moved",
            Self::KillRelay => "relay killed",
            Self::PauseRelay => "relay paused 4 s",
            Self::RestartDatabase => "PostgreSQL restarted",
            Self::CrashDatabase => "PostgreSQL crashed",
            Self::HideLog => "log unreadable 4 s",
            Self::LockStore => "store locked 3 s",
            Self::EmptyStore => "store emptied",
            Self::RestoreCopy => "older copy restored",
            Self::RestartNode => "one node restarted",
            Self::Throttle => "half of 200 calls throttled",
            Self::LoseReplies => "a tenth of 200 replies lost",
        }
    }

    /// Whether it keeps a pod that is running from reaching the store.
    pub fn cuts_off(self, deployment: Deployment) -> bool {
        use Fault::*;
        match self {
            Restart | Freeze | Partition | Failover | RestoreSnapshot | ExpireCredentials | FreezeNode | LockStore => {
                true
            }
            RestartNode | Throttle | LoseReplies => true,
            RestartDatabase | CrashDatabase => deployment == Deployment::Postgres,
            KillPod | PausePod | KillRelay | PauseRelay | HideLog => false,
            Flush | FlushNode | MoveSlots | MoveAddress | EmptyStore | RestoreCopy => false,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Incident {
    pub fault: Fault,
    pub span: Span,
    /// The place of the pod that it hit, or `None` if it hit a server.
    pub victim: Option<usize>,
    pub rewind: Rewind,
}

/// For a fault that takes the store back in time: when the first pod reached the store as it was afterwards.
pub type Rewind = Option<Moment>;
