//! A private certificate authority, and servers that terminate TLS under it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{Server, World};

pub struct Authority {
    /// Its own certificate, as a file.
    pub bundle: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

/// Both in PEM.
pub struct Certified {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    /// One that nothing in the world trusts.
    pub fn unknown(world: &World) -> Self {
        let name = format!("authority-{}", rand::random::<u64>());
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, &*name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let bundle = world.directory("authorities").join(name);
        fs::write(&bundle, issuer.pem()).unwrap();
        Self { bundle, issuer }
    }

    /// One that is the `ca_bundle` of the servers that start from now on.
    pub fn trusted(world: &World) -> Self {
        let authority = Self::unknown(world);
        world.configure(&format!("ca_bundle = {:?}", authority.bundle));
        authority
    }

    /// A new key each time.
    pub fn certify(&self, host: impl ToString) -> Certified {
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new([host.to_string()]).unwrap().signed_by(&key, &self.issuer);
        Certified { certificate: certificate.unwrap().pem(), key: key.serialize_pem() }
    }

    /// Makes a server terminate TLS for the load balancer's address, which Runners dial by `wss`.
    pub fn equip(&self, world: &World, server: &mut Command) {
        let Certified { certificate, key } = self.certify(world.balancer.address.ip());
        server.env("HOLDOVER_TLS_CERT", certificate).env("HOLDOVER_TLS_KEY", key);
        server.env("HOLDOVER_PUBLIC_URL", format!("https://{}", world.balancer.address));
    }

    /// Such a server. The harness still speaks plain HTTP to it, as loopback clients may.
    pub async fn serve(&self, world: &World) -> Server {
        world.serve_with(|server| self.equip(world, server)).await
    }
}
