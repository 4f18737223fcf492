//! The SDK's client, as the store needs it.

use std::sync::Arc;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, Region, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use cache_core::store::{PodClock, StoreError};

use crate::url::Url;

/// With the SDK's usual credentials, region and endpoint, unless the URL has others.
pub(crate) async fn from_environment(url: &Url) -> Result<Client, StoreError> {
    let mut loader = aws_config::from_env();
    if let Some(region) = &url.region {
        loader = loader.region(Region::new(region.clone()));
    }
    if let Some(endpoint) = &url.endpoint {
        loader = loader.endpoint_url(endpoint);
    }
    let config = loader.load().await;
    if config.region().is_none() {
        return Err(StoreError::denied("DynamoDB needs a region: set AWS_REGION, or add ?region=… to the URL"));
    }
    Ok(Client::new(&config))
}

/// The SDK's own retries are off. They would send a write again whose reply was lost, and so undo what came in between.
pub(crate) fn adapted(client: &Client, clock: Arc<PodClock>) -> Client {
    let config = client.config().to_builder().retry_config(RetryConfig::disabled()).interceptor(SetClock(clock));
    Client::from_conf(config.build())
}

#[derive(Debug)]
struct SetClock(Arc<PodClock>);

impl Intercept for SetClock {
    fn name(&self) -> &'static str {
        "SetClock"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(Ok(time)) = context.response().headers().get("date").map(httpdate::parse_http_date) {
            self.0.correct(time);
        }
        Ok(())
    }
}
