//! Finds the table, or makes it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType, TableDescription, TableStatus,
    TimeToLiveSpecification,
};
use cache_core::store::{PodClock, StoreError};

use crate::items::{ATTRIBUTES, EXPIRY, Items};
use crate::retry::{Failure, repeating};

/// The partition key of a table that the store makes.
const KEY: &str = "key";

pub(crate) struct Table {
    pub name: String,
    pub may_create: bool,
    /// Only then does it turn on the table's TTL, which could delete what else is in a table of the user's.
    pub has_created: AtomicBool,
}

impl Table {
    /// It fails while the table is being made, and is then called again.
    pub async fn open(&self, client: Client, clock: Arc<PodClock>) -> Result<Items, StoreError> {
        let name = &self.name;
        let describe = || repeating(|| client.describe_table().table_name(name).send());
        let description = match describe().await {
            Err(failure) if failure.code == "ResourceNotFoundException" && self.may_create => {
                self.create(&client).await?;
                describe().await?
            }
            Err(failure) if failure.code == "ResourceNotFoundException" => {
                return Err(StoreError::denied(format_args!("DynamoDB has no table `{name}` in this region")));
            }
            described => described?,
        };
        let table = description.table.filter(|table| table.table_status() != Some(&TableStatus::Creating));
        let table = table.ok_or_else(|| StoreError::outage(format_args!("the table `{name}` is being made")))?;
        let key = self.key_of(&table)?;
        let ttl_attribute = self.ttl_attribute(&client).await?;
        Ok(Items { client, clock, table: name.clone(), key, ttl_attribute })
    }

    async fn create(&self, client: &Client) -> Result<(), Failure> {
        let key = KeySchemaElement::builder().attribute_name(KEY).key_type(KeyType::Hash).build();
        let definition =
            AttributeDefinition::builder().attribute_name(KEY).attribute_type(ScalarAttributeType::S).build();
        let create = client.create_table().table_name(&self.name).billing_mode(BillingMode::PayPerRequest);
        let create =
            create.key_schema(key.expect("it is whole")).attribute_definitions(definition.expect("it is whole"));
        self.has_created.store(true, Relaxed);
        match repeating(|| create.clone().send()).await {
            // Another pod was quicker.
            Err(failure) if failure.code == "ResourceInUseException" => Ok(()),
            created => created.map(drop).inspect_err(|failure| self.has_created.store(failure.is_unanswered, Relaxed)),
        }
    }

    fn key_of(&self, table: &TableDescription) -> Result<String, StoreError> {
        let is_text = |key: &str| {
            let mut definitions = table.attribute_definitions().iter();
            definitions.any(|it| it.attribute_name() == key && *it.attribute_type() == ScalarAttributeType::S)
        };
        let problem = match table.key_schema() {
            // Each region takes writes by itself, so a swap there is not atomic.
            _ if !table.replicas().is_empty() => "must not be a global table",
            [key] if is_text(key.attribute_name()) && !ATTRIBUTES.contains(&key.attribute_name()) => {
                return Ok(key.attribute_name().to_owned());
            }
            _ => "must have a partition key that is a string, and no sort key",
        };
        Err(StoreError::denied(format_args!("the DynamoDB table `{}` {problem}", self.name)))
    }

    async fn ttl_attribute(&self, client: &Client) -> Result<Option<String>, Failure> {
        let described = repeating(|| client.describe_time_to_live().table_name(&self.name).send()).await?;
        let attribute =
            described.time_to_live_description.and_then(|ttl| ttl.attribute_name).filter(|it| !it.is_empty());
        if attribute.is_none() && self.has_created.load(Relaxed) {
            let ttl =
                TimeToLiveSpecification::builder().attribute_name(EXPIRY).enabled(true).build().expect("it is whole");
            let update = client.update_time_to_live().table_name(&self.name).time_to_live_specification(ttl);
            match repeating(|| update.clone().send()).await {
                // Another pod was quicker.
                Err(failure) if failure.code == "ValidationException" => {}
                updated => _ = updated?,
            }
        } else if attribute.is_none() {
            tracing::warn!(
                table = self.name,
                "expired records stay in the table until you turn on its TTL for `{EXPIRY}`"
            );
        }
        Ok(attribute)
    }
}
