//! The catalog over gRPC. The layer caches `GetProduct`, and the other methods pass through it.

use cache_core::Policy;
use cache_tower::GrpcCacheLayer;
use example_catalog::{Catalog, TTL, Tenant, identify, product_tag};
use futures_util::stream::{self, BoxStream, StreamExt};
use prost::Message;
use tokio::net::TcpListener;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status};
use tower::util::MapRequestLayer;

use self::shop::{Product, ProductId, ProductIds, Renaming, catalog_server};

#[allow(clippy::all, reason = "generated")]
pub mod shop {
    tonic::include_proto!("shop");
}

pub async fn serve(catalog: Catalog, listener: TcpListener) -> Result<(), tonic::transport::Error> {
    let layer = GrpcCacheLayer::keyed(catalog.cache.clone(), |parts| parts.extensions.get::<Tenant>().cloned())
        .method("/shop.Catalog/GetProduct", Policy::new(TTL))
        .tags(|parts, message| {
            let asked = parts.extensions.get().zip(ProductId::decode(message).ok());
            asked.map(|(Tenant(tenant), ProductId { id })| product_tag(tenant, id))
        });
    Server::builder()
        .layer(MapRequestLayer::new(identify))
        .layer(layer)
        .add_service(catalog_server::CatalogServer::new(catalog).accept_compressed(Gzip).send_compressed(Gzip))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
        .await
}

fn tenant_and_message<T>(request: Request<T>) -> Result<(String, T), Status> {
    let Tenant(tenant) = request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("no tenant"))?;
    Ok((tenant, request.into_inner()))
}

async fn product(catalog: Catalog, tenant: String, id: i64) -> Result<Product, Status> {
    let found = catalog.database.product(&tenant, id).await.map_err(|error| Status::unavailable(error.to_string()))?;
    let view = found.ok_or_else(|| Status::not_found(format!("no product {id}")))?;
    Ok(Product { id, title: view.title, sales: view.sales })
}

#[tonic::async_trait]
impl catalog_server::Catalog for Catalog {
    type ListProductsStream = BoxStream<'static, Result<Product, Status>>;

    async fn get_product(&self, request: Request<ProductId>) -> Result<Response<Product>, Status> {
        let (tenant, ProductId { id }) = tenant_and_message(request)?;
        product(self.clone(), tenant, id).await.map(Response::new)
    }

    async fn list_products(&self, request: Request<ProductIds>) -> Result<Response<Self::ListProductsStream>, Status> {
        let ((tenant, ProductIds { ids }), catalog) = (tenant_and_message(request)?, self.clone());
        Ok(Response::new(stream::iter(ids).then(move |id| product(catalog.clone(), tenant.clone(), id)).boxed()))
    }

    async fn rename_product(&self, request: Request<Renaming>) -> Result<Response<Product>, Status> {
        let (tenant, Renaming { id, title }) = tenant_and_message(request)?;
        self.rename(&tenant, id, &title).await.map_err(|error| Status::unavailable(error.to_string()))?;
        product(self.clone(), tenant, id).await.map(Response::new)
    }
}
