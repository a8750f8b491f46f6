use std::sync::Arc;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{
    ClientConfig, ConfigBuilder, ConfigSide, RootCertStore, ServerConfig, WantsVerifier,
    WantsVersions,
};

/// The name in every peer's certificate. Peers tell each other apart by node id, not by address.
pub const PEER_NAME: &str = "peer.zoneq";

/// A name in every client port's certificate, which lets the CLI check one at any address.
pub const API_NAME: &str = "api.zoneq";

/// A certificate authority that every holder of the secret can rebuild.
///
/// Certificates never expire, so that no clock can split a cluster. Their keys last only as long
/// as the process that made them.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new(name: &str, seed: [u8; 32]) -> Self {
        let mut params = named(name, Vec::new()).expect("it has no host names");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self(CertifiedIssuer::self_signed(params, p256_key(seed)).expect("the key can sign"))
    }

    pub fn certificate_pem(&self) -> String {
        self.0.pem()
    }

    /// Serves any client, under these host names and addresses.
    pub fn server(&self, mut hosts: Vec<String>) -> Result<ServerConfig, rcgen::Error> {
        hosts.push(API_NAME.into());
        let (chain, key) = self.issue(hosts)?;
        let config = builder(ServerConfig::builder_with_provider)
            .with_no_client_auth()
            .with_single_cert(chain, key);
        Ok(config.expect("the key matches"))
    }

    /// Trusts this authority alone.
    pub fn client(&self) -> ClientConfig {
        let trusting = builder(ClientConfig::builder_with_provider);
        trusting.with_root_certificates(self.roots()).with_no_client_auth()
    }

    /// Both ends of a connection on which each proves that it holds the secret.
    pub fn mutual(&self) -> (ServerConfig, ClientConfig) {
        let (chain, key) = self.issue(vec![PEER_NAME.into()]).expect("the name is valid");
        let verifier =
            WebPkiClientVerifier::builder_with_provider(self.roots(), default_provider().into())
                .build()
                .expect("it has a root");
        let server = builder(ServerConfig::builder_with_provider)
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key());
        let client = builder(ClientConfig::builder_with_provider)
            .with_root_certificates(self.roots())
            .with_client_auth_cert(chain, key);
        (server.expect("the key matches"), client.expect("the key matches"))
    }

    fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).expect("the certificate is well formed");
        roots.into()
    }

    fn issue(
        &self,
        hosts: Vec<String>,
    ) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), rcgen::Error> {
        let mut params = named("zoneq process", hosts)?;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        Ok((vec![params.signed_by(&key, &self.0)?.into()], key.into()))
    }
}

fn builder<Side: ConfigSide>(
    start: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> ConfigBuilder<Side, WantsVerifier> {
    let started = start(default_provider().into());
    started.with_safe_default_protocol_versions().expect("the provider has them")
}

fn named(name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

/// Ed25519 would take a seed as it is, but .NET and browsers do not accept its certificates.
fn p256_key(mut scalar: [u8; 32]) -> KeyPair {
    // Keeps the number below the curve's order.
    scalar[0] &= 0x7f;
    // RFC 5915's ECPrivateKey: version 1, the number, and the curve's identifier.
    let curve = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
    let der = [b"\x30\x31\x02\x01\x01\x04\x20".as_slice(), &scalar, curve].concat();
    let pkcs8 = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_ASN1_SIGNING, &der)
        .expect("the number is in range")
        .to_pkcs8v1()
        .expect("the key can be encoded");
    KeyPair::from_pkcs8_der_and_sign_algo(&pkcs8.as_ref().into(), &PKCS_ECDSA_P256_SHA256)
        .expect("the key was just encoded")
}
