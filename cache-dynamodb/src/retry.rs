//! Which errors are worth another try, and the pauses between tries.

use std::error::Error;
use std::time::Duration;

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use cache_core::store::StoreError;
use tokio::time::sleep;

const THROTTLING: [&str; 4] =
    ["ProvisionedThroughputExceededException", "ThrottlingException", "RequestLimitExceeded", "LimitExceededException"];

/// The pauses add up to about 5 s. The cache's own deadline mostly comes sooner.
const MOST_PAUSES: u32 = 14;
const FIRST_PAUSE_MS: u64 = 10;
const LONGEST_PAUSE_MS: u64 = 1_000;

/// How often a call is sent whose outcome stays unknown.
const MOST_UNANSWERED: u32 = 3;

pub(crate) struct Failure {
    /// Empty unless DynamoDB has refused the call.
    pub code: String,
    /// Whether the call may have taken effect.
    pub is_unanswered: bool,
    reason: String,
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E>> for Failure {
    fn from(error: SdkError<E>) -> Self {
        let is_refusal = error.raw_response().is_some_and(|response| response.status().is_client_error());
        let code = error.code().filter(|_| is_refusal).unwrap_or_default().to_owned();
        // The SDK's own text for an error names only its kind, and its debug text has the whole response.
        let causes = std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
        let reason = match error.code() {
            Some(code) => format!("{code}: {}", error.message().unwrap_or_default()),
            None => Vec::from_iter(causes).join(": "),
        };
        Self { code, is_unanswered: !is_refusal, reason }
    }
}

impl Failure {
    pub fn throttled() -> Self {
        Self { code: THROTTLING[0].to_owned(), is_unanswered: false, reason: "reads are being throttled".to_owned() }
    }

    pub fn unknown_outcome() -> Self {
        Self { code: String::new(), is_unanswered: true, reason: "the reply to a write was lost".to_owned() }
    }

    pub fn is_throttled(&self) -> bool {
        THROTTLING.contains(&self.code.as_str())
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        let reason = format!("DynamoDB: {}", failure.reason);
        match failure.code.as_str() {
            "" if reason.contains("credentials") => Self::denied(reason),
            "" | "ResourceNotFoundException" | "ResourceInUseException" => Self::outage(reason),
            _ if failure.is_throttled() => Self::outage(reason),
            "ValidationException" => Self::refused(reason),
            _ => Self::denied(reason),
        }
    }
}

#[derive(Default)]
pub(crate) struct Backoff {
    pauses: u32,
    unanswered: u32,
}

impl Backoff {
    /// Waits for the next try, or gives the failure back if there is to be none.
    pub async fn after(&mut self, failure: Failure) -> Result<(), Failure> {
        self.unanswered += u32::from(failure.is_unanswered);
        let may_pass = failure.is_throttled() || failure.is_unanswered && self.unanswered < MOST_UNANSWERED;
        if !may_pass || self.pauses == MOST_PAUSES {
            return Err(failure);
        }
        let longest = (FIRST_PAUSE_MS << self.pauses).min(LONGEST_PAUSE_MS);
        self.pauses += 1;
        sleep(Duration::from_millis(fastrand::u64(longest / 4..=longest))).await;
        Ok(())
    }
}

/// For a call that is safe to repeat.
pub(crate) async fn repeating<T, E, F>(call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, E>>,
    Failure: From<E>,
{
    let mut backoff = Backoff::default();
    loop {
        match call().await.map_err(Failure::from) {
            Ok(answer) => return Ok(answer),
            Err(failure) => backoff.after(failure).await?,
        }
    }
}
