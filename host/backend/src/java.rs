//! Java's stores of trusted certificates, with the cell's authorities added.
//!
//! Java reads no variable for its roots, and announces on stderr each variable that gives it an
//! option. So each backend shows its cell a copy of each store, in the store's own place.

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN};
use yasna::models::ObjectIdentifier;
use yasna::{ASN1Result, BERReader, Tag};

/// The magic number and the version of the JKS format, which every Java reads.
const JKS: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const TRUSTED_CERTIFICATE: u32 = 2;
/// Every JDK's store has this password. It guards only the checksum.
const PASSWORD: &str = "changeit";
const CHECKSUM_SALT: &[u8] = b"Mighty Aphrodite";

const FRIENDLY_NAME: [u64; 7] = [1, 2, 840, 113549, 1, 9, 20];
/// Java trusts only the certificates of a PKCS #12 file that have this attribute.
const TRUSTED_USAGE: [u64; 8] = [2, 16, 840, 1, 113894, 746875, 1, 1];

/// A certificate with its name in a store.
type Entry = (String, Vec<u8>);

/// Gives a store that has all that `store` has, and `authorities`. There is none for a file that
/// is no store, or that Java could not read without a password either.
pub fn with_authorities(store: &[u8], authorities: &[Vec<u8>]) -> Option<Vec<u8>> {
    let (count, kept, mut added) = match store.strip_prefix(&JKS) {
        Some(rest) => {
            let (count, rest) = rest.split_first_chunk()?;
            let (entries, _checksum) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
            (u32::from_be_bytes(*count), entries, Vec::new())
        }
        None => (0, &[][..], read_pkcs12(store).ok()?),
    };
    let named = |(number, it): (usize, &Vec<u8>)| (format!("hotcell-{number}"), it.clone());
    added.extend(authorities.iter().enumerate().map(named));

    let count = count.checked_add(added.len().try_into().ok()?)?;
    let mut file = [&JKS[..], &count.to_be_bytes(), kept].concat();
    for (name, certificate) in added {
        file.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        file.extend(with_length(&name)?);
        // When the entry was made.
        file.extend(0u64.to_be_bytes());
        file.extend(with_length("X.509")?);
        file.extend(u32::try_from(certificate.len()).ok()?.to_be_bytes());
        file.extend(certificate);
    }
    let mut checksum = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    PASSWORD.encode_utf16().for_each(|unit| checksum.update(&unit.to_be_bytes()));
    checksum.update(CHECKSUM_SALT);
    checksum.update(&file);
    file.extend(checksum.finish().as_ref());
    Some(file)
}

/// Java has a UTF-8 of its own, which agrees with ours on printable ASCII.
fn with_length(name: &str) -> Option<Vec<u8>> {
    let plain = |c: char| {
        if c == ' ' || c.is_ascii_graphic() { c.into() } else { c.escape_unicode().to_string() }
    };
    let name: String = name.chars().map(plain).collect();
    Some([&u16::try_from(name.len()).ok()?.to_be_bytes(), name.as_bytes()].concat())
}

/// Reads the trusted certificates of a PKCS #12 file without a password, as JDKs from 18 on have.
fn read_pkcs12(store: &[u8]) -> ASN1Result<Vec<Entry>> {
    let safes = yasna::parse_ber(store, |file| {
        file.read_sequence(|parts| {
            let _version = parts.next().read_u8()?;
            let safes = read_content(parts.next())?;
            parts.read_optional(|checksum| checksum.read_der()).map(|_| safes)
        })
    })?;
    let mut entries = Vec::new();
    for safe in yasna::parse_ber(&safes, |safes| safes.collect_sequence_of(read_content))? {
        let bags = yasna::parse_ber(&safe, |bags| bags.collect_sequence_of(read_bag))?;
        entries.extend(bags.into_iter().flatten());
    }
    Ok(entries)
}

/// Reads a type and its plain bytes, which is the shape of both a `ContentInfo` and a `CertBag`.
fn read_content(content: BERReader) -> ASN1Result<Vec<u8>> {
    content.read_sequence(|parts| {
        parts.next().read_oid()?;
        parts.next().read_tagged(Tag::context(0), |bytes| bytes.read_bytes())
    })
}

fn read_bag(bag: BERReader) -> ASN1Result<Option<Entry>> {
    bag.read_sequence(|parts| {
        parts.next().read_oid()?;
        let certificate = parts.next().read_tagged(Tag::context(0), read_content)?;
        let attributes = parts.read_optional(|all| all.collect_set_of(read_attribute))?;
        let attributes = attributes.unwrap_or_default();
        let find = |wanted: &[u64]| attributes.iter().find(|(it, _)| it.components() == wanted);
        let (Some((_, name)), Some(_)) = (find(&FRIENDLY_NAME), find(&TRUSTED_USAGE)) else {
            return Ok(None);
        };
        let name = yasna::parse_ber(name, |set| set.collect_set_of(|it| it.read_bmp_string()))?;
        Ok(Some((name.concat(), certificate)))
    })
}

fn read_attribute(attribute: BERReader) -> ASN1Result<(ObjectIdentifier, Vec<u8>)> {
    attribute.read_sequence(|parts| Ok((parts.next().read_oid()?, parts.next().read_der()?)))
}
