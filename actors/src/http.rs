use std::sync::Arc;
use std::time::Duration;

use reqwest::Client;
use reqwest::redirect::Policy;

/// The clients for tools and peers. None follows a redirect.
pub(crate) struct Clients {
    pub pooled: Client,
    /// A kept connection can be closed just as a request goes out, and then nobody knows whether
    /// it arrived. A call that must not be repeated gets a connection of its own.
    pub unpooled: Client,
    pub peers: Client,
}

impl Clients {
    pub fn new() -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        // Built here because reqwest's own refuses a machine that has no root certificates.
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        #[allow(deprecated)] // The other provider would need a C toolchain.
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let builder = |connect_seconds| {
            Client::builder()
                .tls_backend_preconfigured(tls.clone())
                .redirect(Policy::none())
                .connect_timeout(Duration::from_secs(connect_seconds))
                .user_agent(concat!("holdover/", env!("CARGO_PKG_VERSION")))
        };
        Ok(Self {
            pooled: builder(5).build()?,
            unpooled: builder(5).pool_max_idle_per_host(0).build()?,
            peers: builder(1).pool_max_idle_per_host(0).no_proxy().build()?,
        })
    }
}
