//! A cell's certificate authority. Its key is never written anywhere, and dies with the cell.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use anyhow::Result;
use hotcell_policy::{Destination, HostPattern};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use super::cryptography;
use super::target::aliases;

/// Its certificates keep rcgen's endless validity, so another machine's clock does not matter.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// It can vouch for these hosts and no others.
    pub fn new<'a>(hosts: impl IntoIterator<Item = &'a Destination>) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name = called("hotcell CA for one cell");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = Some(constraints(hosts));
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        self.0.der()
    }

    /// Made for each connection: that is cheap, and a wildcard has no end of names to keep.
    pub fn pose_as(&self, host: &str, versions: &[&[u8]]) -> Result<Arc<ServerConfig>> {
        let mut params = CertificateParams::new(aliases(host))?;
        params.distinguished_name = called("hotcell broker");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python's strict mode demands it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.0)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = versions.iter().map(|version| version.to_vec()).collect();
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

fn called(name: &str) -> DistinguishedName {
    let mut distinguished = DistinguishedName::new();
    distinguished.push(DnType::CommonName, name);
    distinguished
}

fn constraints<'a>(hosts: impl IntoIterator<Item = &'a Destination>) -> NameConstraints {
    let subnet =
        |address, bits| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, bits));
    let names = hosts.into_iter().flat_map(|destination| match &destination.host {
        HostPattern::Name(name) | HostPattern::Beneath(name) => aliases(name),
        HostPattern::Address(address) => aliases(&address.to_string()),
    });
    let subtree = |name: String| match name.parse::<IpAddr>() {
        Ok(address) => subnet(address, if address.is_ipv4() { 32 } else { 128 }),
        Err(_) => GeneralSubtree::DnsName(name),
    };
    let mut permitted_subtrees: Vec<_> = names.map(subtree).collect();
    // A kind of name that is not mentioned at all would be free.
    let is_name = |subtree: &GeneralSubtree| matches!(subtree, GeneralSubtree::DnsName(_));
    let mut excluded_subtrees = Vec::new();
    if permitted_subtrees.iter().all(is_name) {
        excluded_subtrees.push(subnet(Ipv4Addr::UNSPECIFIED.into(), 0));
        excluded_subtrees.push(subnet(Ipv6Addr::UNSPECIFIED.into(), 0));
    } else if !permitted_subtrees.iter().any(is_name) {
        permitted_subtrees.push(GeneralSubtree::DnsName("invalid".into()));
    }
    NameConstraints { permitted_subtrees, excluded_subtrees }
}
