//! A certificate's subject as text. ACL files hold these names as OpenSSL wrote them.

use std::fmt::Write;

use x509_parser::asn1_rs::{Any, Tag, ToDer};
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

/// OpenSSL's short names.
const ATTRIBUTES: &[(&str, &str)] = &[
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "serialNumber"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "street"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "title"),
    ("2.5.4.13", "description"),
    ("2.5.4.15", "businessCategory"),
    ("2.5.4.17", "postalCode"),
    ("2.5.4.41", "name"),
    ("2.5.4.42", "GN"),
    ("2.5.4.43", "initials"),
    ("2.5.4.44", "generationQualifier"),
    ("2.5.4.46", "dnQualifier"),
    ("2.5.4.65", "pseudonym"),
    ("2.5.4.72", "role"),
    ("2.5.4.97", "organizationIdentifier"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "emailAddress"),
    ("1.2.840.113549.1.9.2", "unstructuredName"),
];

/// The first common name, unless it is empty or has a NUL or another control character.
pub(super) fn common_name(name: &X509Name<'_>) -> Option<String> {
    let text = decode(name.iter_common_name().next()?.attr_value())?;
    (!text.is_empty() && crate::text::check(text.as_bytes()).is_some()).then_some(text)
}

/// What `openssl x509 -subject -nameopt RFC2253` prints: printable ASCII, the last part first.
pub(super) fn rfc2253(name: &X509Name<'_>) -> Option<String> {
    let mut parts = Vec::new();
    for part in name.iter() {
        let mut attributes = part.iter().map(attribute).collect::<Option<Vec<_>>>()?;
        attributes.reverse();
        parts.push(attributes.join("+"));
    }
    parts.reverse();
    (!parts.is_empty()).then(|| parts.join(","))
}

/// A name for the log.
pub(super) fn quoted(name: &X509Name<'_>) -> String {
    format!("\"{:.200}\"", rfc2253(name).unwrap_or_default())
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let (oid, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let short = ATTRIBUTES.iter().find(|(known, _)| *known == oid).map(|&(_, short)| short);
    let mut out = format!("{}=", short.unwrap_or(&oid));
    let Some(text) = short.and_then(|_| decode(value)) else {
        out.push('#');
        value.to_der_vec().ok()?.iter().try_for_each(|byte| write!(out, "{byte:02X}")).ok()?;
        return Some(out);
    };
    for (index, byte) in text.bytes().enumerate() {
        let (first, last) = (index == 0, index + 1 == text.len());
        match byte {
            b',' | b'+' | b'"' | b'\\' | b'<' | b'>' | b';' => out.extend(['\\', byte.into()]),
            // OpenSSL leaves a value alone that is only this.
            b'#' if first && !last => out.push_str("\\#"),
            b' ' if first || last => out.push_str("\\ "),
            b' '..=b'~' => out.push(byte.into()),
            _ => write!(out, "\\{byte:02X}").ok()?,
        }
    }
    Some(out)
}

fn decode(value: &Any<'_>) -> Option<String> {
    match value.tag() {
        Tag::Utf8String => str::from_utf8(value.data).ok().map(str::to_owned),
        // OpenSSL reads all of these as Latin-1.
        Tag::PrintableString | Tag::Ia5String | Tag::NumericString | Tag::TeletexString => {
            Some(value.data.iter().copied().map(char::from).collect())
        }
        Tag::BmpString => {
            let (units, []) = value.data.as_chunks() else { return None };
            units.iter().map(|&unit| char::from_u32(u16::from_be_bytes(unit).into())).collect()
        }
        _ => None,
    }
}
