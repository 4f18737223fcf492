#![allow(unused)]
use cache_core::cached;

use tonic::{Request, Response, Status};

#[async_trait::async_trait]
trait Catalog {
    async fn title(&self, request: Request<u64>) -> Result<Response<String>, Status>;
}

#[async_trait::async_trait]
impl Catalog for () {
    #[cached(sync, ttl = "1s", skip(self))]
    async fn title(&self, request: Request<u64>) -> Result<Response<String>, Status> {
        Ok(Response::new(String::new()))
    }
}

fn main() {}
